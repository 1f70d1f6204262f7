//! The server through its gRPC API, with the test in the worker's place.

mod access;
mod banks;
mod definitions;
mod durability;
mod enrolment;
mod graphs;
mod leases;
mod missions;
mod permissions;
mod replicas;
mod results;
mod runs;
mod secrets;
mod stand_in;
mod targets;
mod tenant;
mod verify_loop;
