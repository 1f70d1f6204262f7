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

use regex_syntax::hir::{Hir, HirKind};

use super::{operands, run::ENVIRONMENT};
use crate::types::{bulk, limits::MIB};

pub const ITERATIONS: u64 = 1_000_000;
/// Of the processor, so that a busy machine fails nothing.
pub const TIME: Duration = Duration::from_secs(1);
/// All that one evaluation may copy or search, and so a bound on its memory.
pub const BYTES: usize = 256 * MIB;
/// What a value takes besides its text.
pub const VALUE_BYTES: usize = 48;
/// What a list or a map takes besides.
const COLLECTION_BYTES: usize = 96;
/// Past this, an evaluation waits until no other is as large.
const BULK_BYTES: usize = 16 * MIB;
/// Reading a pattern cannot be interrupted, and takes up to 20 KiB for each class in it.
const PATTERN_BYTES: usize = 4096;
/// Likewise some milliseconds for each class that is to match either case.
const CASELESS_CLASSES: usize = 32;

/// What each item of a list adds to those limits, up to a time of `LIST_TIME`.
const ITEM_BYTES: usize = 64 * 1024;
const ITEM_TIME: Duration = Duration::from_millis(1);
const LIST_TIME: Duration = Duration::from_mins(1);

pub fn time_for(items: usize) -> Duration {
    (TIME + ITEM_TIME * items.try_into().unwrap_or(u32::MAX)).min(LIST_TIME)
}

/// No expression can spell these names.
const CHARGE: &str = "@charge";
const MATCHES: &str = "@matches";
/// Calls that copy none of their operands.
const FREE: [&str; 6] =
    [operators::CONDITIONAL, operators::LOGICAL_AND, operators::LOGICAL_OR, operators::INDEX, operators::IN, "size"];

type Function =
    Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Result<CowVal<'b, 'v>, ExecutionError> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub fn add(&self, bytes: usize) -> Result<(), ExecutionError> {
        let before = self.0.fetch_add(bytes, Relaxed);
        if before <= BULK_BYTES && before + bytes > BULK_BYTES && !self.is_spent() {
            bulk::enter();
        }
        if self.is_spent() { Err(ExecutionError::Interrupted) } else { Ok(()) }
    }

    /// The last item's values have been freed, so this allows more work but no more memory.
    pub fn start_item(&self, floor: usize) {
        self.0.store(self.spent().saturating_sub(ITEM_BYTES).max(floor), Relaxed);
    }

    pub fn spent(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn is_spent(&self) -> bool {
        self.spent() > BYTES
    }

    pub fn install(&self, context: &mut Context<'_, '_>) {
        let meter = self.clone();
        let charge: Function = Box::new(move |call| {
            let value = call.args.pop().filter(|_| !call.is_interrupted()).ok_or(ExecutionError::Interrupted)?;
            meter.add(weight(value.as_ref())).map(|()| value)
        });
        // One search cannot be interrupted, and at worst takes a step for each byte and each state of its pattern.
        let meter = self.clone();
        let matches: Function = Box::new(move |call| {
            let args = std::mem::take(&mut call.args);
            let text = |position: usize| Some(args.get(position)?.downcast_ref::<CelString>()?.inner());
            text(1).map(check_pattern).transpose().map_err(|cause| ExecutionError::function_error("matches", cause))?;
            if let Some((text, Ok(pattern))) = text(0).zip(text(1).map(regex_syntax::parse)) {
                meter.add((states(&pattern).saturating_mul(text.len()) / 2).min(BYTES + 1))?;
            }
            let search = ENVIRONMENT.find_overload("matches", &args);
            search.ok_or_else(|| ExecutionError::function_error("matches", "it takes two strings"))?(args)
        });
        for (name, function) in [(CHARGE, charge), (MATCHES, matches)] {
            context.add_function(name, function).expect("the library has no such function");
        }
    }
}

/// Makes the expression pay as it runs.
pub fn instrument(expr: &mut Expr) {
    if let Expr::Call(call) = expr
        && call.func_name.trim_start_matches('.') == "matches"
    {
        call.func_name = MATCHES.into();
        call.args.splice(..0, call.target.take().map(|text| *text));
    }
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

fn check_pattern(pattern: &str) -> Result<(), String> {
    if pattern.len() > PATTERN_BYTES {
        return Err(format!("its pattern is over the limit of {PATTERN_BYTES} bytes"));
    }
    let mut flags = pattern.split("(?").skip(1).flat_map(|rest| rest.chars().take_while(char::is_ascii_alphabetic));
    let classes: usize = ["[", "\\p", "\\P"].iter().map(|start| pattern.matches(start).count()).sum();
    if classes > CASELESS_CLASSES && flags.any(|flag| flag == 'i') {
        return Err(format!("with (?i), its pattern is over the limit of {CASELESS_CLASSES} classes"));
    }
    Ok(())
}

/// With its counted repetitions written out.
fn states(pattern: &Hir) -> usize {
    let own = pattern.kind().subs().iter().map(states).fold(1, usize::saturating_add);
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeated) => own.saturating_mul(repeated.max.unwrap_or(repeated.min).max(1) as usize),
        _ => own,
    }
}

fn weight(value: &dyn Val) -> usize {
    let content = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        COLLECTION_BYTES + list.inner().iter().map(|item| weight(item.as_ref())).sum::<usize>()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        COLLECTION_BYTES
            + map.inner().iter().map(|(key, item)| weight(key.inner()) + weight(item.as_ref())).sum::<usize>()
    } else if let Some(optional) = value.downcast_ref::<cel::common::types::CelOptional>() {
        optional.option().map_or(0, weight)
    } else {
        0
    };
    VALUE_BYTES + content
}
