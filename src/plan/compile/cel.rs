//! Checks the syntax of CEL expressions. What their names hold is known only when they run.

use std::thread;

use cel::{ParseError, parser::Parser};

use crate::{
    plan::flaw::{Flaw, Report, too_deep},
    types::{limits, text},
};

const MAX_BYTES: usize = 4096;
/// The parser recurses, with frames so large that 32 levels overflow an ordinary thread.
const STACK_BYTES: usize = 256 * limits::MIB;
const HINT: &str = "write a CEL expression, such as `nodes.scan.findings_count > 0`";

pub struct Expression {
    pub field: String,
    pub source: String,
}

pub fn check(expressions: &[Expression]) -> Vec<Flaw> {
    let Some(first) = expressions.first() else { return Vec::new() };
    let checked = thread::scope(|scope| {
        let check_all = || expressions.iter().filter_map(flaw).collect::<Report<_>>().into_items();
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, check_all);
        parser.map_err(|error| error.to_string())?.join().map_err(|_| "the parser failed".to_owned())
    });
    checked.unwrap_or_else(|cause| vec![Flaw::new(&first.field, format!("cannot check CEL: {cause}"), HINT)])
}

fn flaw(Expression { field, source }: &Expression) -> Option<Flaw> {
    if source.trim().is_empty() {
        return Some(Flaw::new(field, "is required", HINT));
    }
    if source.len() > MAX_BYTES {
        return Some(Flaw::new(field, format!("is over the limit of {MAX_BYTES} bytes"), "move the logic into a tool"));
    }
    let errors = Parser::new().max_recursion_depth(limits::NESTING as u16).parse(source).err()?.errors;
    let cause = errors.first().map(describe).unwrap_or_default();
    Some(Flaw::new(field, format!("is not valid CEL: {cause}"), HINT))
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
