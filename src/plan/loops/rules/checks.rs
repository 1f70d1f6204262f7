//! The checks of single params, which the rules of every node type are made of.

use std::fmt::Display;

use super::MAX_ITEMS;
use crate::{
    plan::{
        flaw::{Flaw, Report},
        loops::reader::SEE_DOCS,
        verifier,
    },
    types::{Malformed, Name, limits::CENTURY, service::Fault},
};

pub(super) struct Rules<'a> {
    /// Whether a param was written, even if its value is not known yet.
    pub is_set: &'a dyn Fn(&str) -> bool,
    pub flaws: Report<Flaw>,
}

impl<'a> Rules<'a> {
    pub(super) fn new(is_set: &'a dyn Fn(&str) -> bool) -> Self {
        Self { is_set, flaws: Report::new() }
    }

    pub(super) fn each(&mut self, max_items: Option<u32>, concurrency: Option<u32>) {
        if !(self.is_set)("for_each") {
            self.forbid(&["max_items", "concurrency"], "`for_each`");
        }
        self.max_items(max_items);
        self.count("concurrency", concurrency);
    }

    pub(super) fn max_items(&mut self, max_items: Option<u32>) {
        self.count("max_items", max_items);
        if max_items.is_some_and(|count| count > MAX_ITEMS) {
            self.flaw("max_items", format!("is over the limit of {MAX_ITEMS}"), "split the list between runs");
        }
    }

    pub(super) fn names(&mut self, bank: Option<&str>, model: Option<&str>, checks: Option<&[String]>) {
        self.name("bank", bank, "use NAME from [banks.NAME], or a bank's id");
        self.name("model", model, "use NAME from [models.NAME]");
        for (position, check) in checks.unwrap_or_default().iter().enumerate() {
            let known = verifier(check).ok_or_else(|| Malformed::new(check, "a verifier"));
            self.check(&format!("checks[{position}]"), known, "write tool/NAME, agent/NAME or plugin/NAME/METHOD");
        }
    }

    pub(super) fn name(&mut self, param: &str, name: Option<&str>, hint: &str) {
        self.check(param, name.map(str::parse::<Name>).transpose(), hint);
    }

    pub(super) fn count(&mut self, param: &str, count: Option<impl Into<u64>>) {
        if count.is_some_and(|count| count.into() == 0) {
            self.flaw(param, "must be at least 1", "leave it out for the default");
        }
    }

    pub(super) fn seconds(&mut self, param: &str, seconds: Option<f64>) {
        if seconds.is_some_and(|seconds| !(0.001..=CENTURY.as_secs_f64()).contains(&seconds)) {
            self.flaw(param, "must be more than 0, from a millisecond to 100 years", "give it in seconds, such as 90");
        }
    }

    pub(super) fn filled_in(&mut self, param: &str, text: &str) {
        if text.trim().is_empty() {
            self.flaw(param, "cannot be empty", SEE_DOCS);
        }
    }

    pub(super) fn inherit(&mut self, param: &str) {
        self.require(param, "here", &format!("set it on the node, or for the whole Loop as `params.{param}`"));
    }

    pub(super) fn require(&mut self, param: &str, when: &str, hint: &str) {
        if !(self.is_set)(param) {
            self.flaw(param, format!("is required {when}"), hint);
        }
    }

    pub(super) fn forbid(&mut self, params: &[&str], needs: &str) {
        let is_set = self.is_set;
        for param in params.iter().filter(|param| is_set(param)) {
            self.flaw(param, format!("goes only with {needs}"), "it would have no effect here");
        }
    }

    pub(super) fn faults(&mut self, faults: Vec<Fault>) {
        for (param, message) in faults {
            self.flaw(param, message, "docs/connectors.md and docs/board.md describe sources and sinks");
        }
    }

    pub(super) fn check<T>(&mut self, param: &str, value: Result<T, impl Display>, hint: &str) {
        value.err().into_iter().for_each(|error| self.flaw(param, error, hint));
    }

    pub(super) fn flaw(&mut self, param: &str, message: impl Display, hint: &str) {
        self.flaws.push(Flaw::new(param, message, hint));
    }
}
