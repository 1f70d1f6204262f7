//! All the tests that use Muster from outside, in one binary because linking is slow.

mod config;
mod git;
mod missions;
mod rules;
mod sandbox;
mod support;
