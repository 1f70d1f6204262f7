//! CEL expressions: parsing them, finding the nodes that they read, and running them under a cost limit.

mod cost;
mod run;

use std::{collections::BTreeSet, thread};

use cel::{
    IdedExpr, ParseError,
    common::ast::{EntryExpr, Expr, LiteralValue, operators},
    parser::Parser,
};
pub use run::{Bindings, NodeView};

use super::flaw::too_deep;
use crate::types::{bulk, limits, text};

/// The parser recurses, with frames so large that 32 levels take 5 MiB in a debug build.
const STACK_BYTES: usize = 32 * limits::MIB;

/// CEL's types and namespaces, which are written as variables are.
const OWN_NAMES: &str = "bool bytes double dyn google int list map null_type optional optional_type string type uint";

/// Use it only inside [`on_large_stack`].
pub struct Expression(IdedExpr);

/// How an expression uses `nodes`, and its other variables.
#[derive(Debug, Default)]
pub struct Reads {
    /// Each ID of `nodes.ID` and `nodes["ID"]`.
    pub named: BTreeSet<String>,
    /// Any other use, which means the node's direct inputs.
    pub inputs: bool,
    /// Every variable that no macro binds.
    pub variables: BTreeSet<String>,
}

/// Runs `work` on a thread of its own, and turns a panic into an error.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    let claim = bulk::Claim::current();
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || claim.covering(work));
        thread.map_err(|error| error.to_string())?.join().map_err(|_| "the CEL library failed".to_owned())
    })
}

impl Expression {
    pub fn parse(source: &str) -> Result<Self, String> {
        let parsed = Parser::new().max_recursion_depth(limits::NESTING as u16).parse(source);
        parsed.map(Self).map_err(|failure| failure.errors.first().map(describe).unwrap_or_default())
    }

    pub fn reads(&mut self) -> Reads {
        let mut reads = Reads::default();
        reads.find(&mut self.0.expr, false);
        reads.find_variables(&mut self.0.expr, &mut Vec::new());
        reads
    }
}

impl Reads {
    fn find_variables(&mut self, expr: &mut Expr, bound: &mut Vec<String>) {
        match expr {
            Expr::Ident(name) if bound.contains(name) || OWN_NAMES.split(' ').any(|own| own == name) => {}
            Expr::Ident(name) => drop(self.variables.insert(name.trim_start_matches('.').to_owned())),
            Expr::Comprehension(each) => {
                self.find_variables(&mut each.iter_range.expr, bound);
                let outer = bound.len();
                bound.extend([each.iter_var.clone(), each.accu_var.clone()].into_iter().chain(each.iter_var2.clone()));
                self.find_variables(&mut each.loop_step.expr, bound);
                bound.truncate(outer);
            }
            _ => operands(expr).into_iter().for_each(|operand| self.find_variables(&mut operand.expr, bound)),
        }
    }

    /// `shadowed`: a macro's variable is called `nodes`, so only `.nodes` is ours.
    fn find(&mut self, expr: &mut Expr, shadowed: bool) {
        let is_nodes =
            |expr: &Expr| matches!(expr, Expr::Ident(name) if name == ".nodes" || name == "nodes" && !shadowed);
        let named = match &*expr {
            Expr::Select(select) if is_nodes(&select.operand.expr) => Some(&*select.field),
            Expr::Call(call) if call.func_name == operators::INDEX => match &call.args[..] {
                [map, IdedExpr { expr: Expr::Literal(LiteralValue::String(id)), .. }] if is_nodes(&map.expr) => {
                    Some(id.inner())
                }
                _ => None,
            },
            _ => None,
        };
        if let Some(id) = named {
            self.named.insert(id.to_owned());
        } else if let Expr::Comprehension(each) = expr {
            self.find(&mut each.iter_range.expr, shadowed);
            self.find(&mut each.loop_step.expr, shadowed || each.iter_var == "nodes");
        } else {
            self.inputs |= is_nodes(expr);
            operands(expr).into_iter().for_each(|operand| self.find(&mut operand.expr, shadowed));
        }
    }
}

/// The parts of an expression that its author wrote.
fn operands(expr: &mut Expr) -> Vec<&mut IdedExpr> {
    let entries = match expr {
        Expr::Call(call) => return call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(each) => return vec![&mut each.iter_range, &mut each.loop_step],
        Expr::List(list) => return list.elements.iter_mut().collect(),
        Expr::Select(select) => return vec![&mut select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => return Vec::new(),
        Expr::Map(map) => &mut map.entries,
        Expr::Struct(message) => &mut message.entries,
    };
    let parts = entries.iter_mut().flat_map(|entry| match &mut entry.expr {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    });
    parts.collect()
}

/// The parser's message, without its list of every token that it would have taken.
fn describe(error: &ParseError) -> String {
    if error.msg.to_lowercase().contains("recursion limit") {
        return too_deep();
    }
    let message = error.msg.trim_start_matches("Syntax error: ");
    let message = message.split_once(" expecting ").map_or(message, |(found, _)| found);
    format!("{} at column {}", text::line(message, 120), error.pos.1)
}
