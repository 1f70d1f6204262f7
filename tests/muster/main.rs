//! All the tests that use Muster from outside, in one binary because linking is slow.

mod cli;
mod config;
mod demo;
mod git;
mod missions;
mod rules;
mod sandbox;
mod support;
mod worker;
