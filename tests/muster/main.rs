//! All the tests that use Muster from outside, in one binary because linking is slow.

mod git;
mod sandbox;
mod support;
