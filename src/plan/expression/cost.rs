//! The cost limit. The library counts only iterations, and thirty of those can double a string thirty times. So each
//! value that is about to be copied or searched first passes through a function that charges for its size.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use cel::{
    Context, ExecutionError, FunctionContext, IdedExpr,
    common::{
        ast::{CallExpr, Expr, operators},
        types::{CelBytes, CelList, CelMap, CelString},
        value::{CowVal, Val},
    },
};

use super::operands;
use crate::types::limits::MIB;

pub const ITERATIONS: u64 = 1_000_000;
pub const TIME: Duration = Duration::from_secs(5);
/// All that one evaluation may copy or search, and so a bound on its memory.
pub const BYTES: usize = 256 * MIB;
/// What a value takes besides its text.
pub const VALUE_BYTES: usize = 48;

/// No expression can spell this name.
const CHARGE: &str = "@charge";
/// Calls that copy none of their operands.
const FREE: [&str; 6] =
    [operators::CONDITIONAL, operators::LOGICAL_AND, operators::LOGICAL_OR, operators::INDEX, operators::IN, "size"];

type Function =
    Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Result<CowVal<'b, 'v>, ExecutionError> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub fn add(&self, bytes: usize) -> Result<(), ExecutionError> {
        self.0.fetch_add(bytes, Relaxed);
        if self.is_spent() { Err(ExecutionError::Interrupted) } else { Ok(()) }
    }

    pub fn is_spent(&self) -> bool {
        self.0.load(Relaxed) > BYTES
    }

    pub fn install(&self, context: &mut Context<'_, '_>) {
        let meter = self.clone();
        let charge: Function = Box::new(move |call| {
            let value = call.args.pop().filter(|_| !call.is_interrupted()).ok_or(ExecutionError::Interrupted)?;
            meter.add(weight(value.as_ref())).map(|()| value)
        });
        context.add_function(CHARGE, charge).expect("the library has no such function");
    }
}

/// Makes the expression pay as it runs.
pub fn instrument(expr: &mut Expr) {
    let charged = match expr {
        Expr::Call(call) if FREE.contains(&&*call.func_name) => 0,
        Expr::Select(_) => 0,
        // Its range, since each element is copied when its turn comes.
        Expr::Comprehension(_) => 1,
        _ => usize::MAX,
    };
    for (position, operand) in operands(expr).into_iter().enumerate() {
        instrument(&mut operand.expr);
        // A list pays for its elements. A macro appends in place only while its `@result + [...]` keeps that shape.
        let has_paid = match &operand.expr {
            Expr::Ident(name) => name.starts_with('@'),
            other => matches!(other, Expr::List(_)),
        };
        if position < charged && !has_paid {
            let (id, args) = (operand.id, vec![std::mem::take(operand)]);
            *operand = IdedExpr { id, expr: Expr::Call(CallExpr { func_name: CHARGE.into(), target: None, args }) };
        }
    }
}

fn weight(value: &dyn Val) -> usize {
    let content = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, item)| weight(key.inner()) + weight(item.as_ref())).sum()
    } else if let Some(optional) = value.downcast_ref::<cel::common::types::CelOptional>() {
        optional.option().map_or(0, weight)
    } else {
        0
    };
    VALUE_BYTES + content
}
