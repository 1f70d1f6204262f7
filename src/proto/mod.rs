//! The generated gRPC messages and services, and their descriptors.

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

pub mod json;
pub mod rules;
pub mod typed;

#[allow(clippy::large_enum_variant)]
mod packages {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use packages::{gibson, muster::v1 as muster};

/// An encoded `FileDescriptorSet` of everything under `proto/`.
pub const DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.binpb"));

pub static DESCRIPTORS: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTOR_SET).expect("the build wrote valid descriptors"));
