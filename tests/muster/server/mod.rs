//! The server through its gRPC API, with the test in the worker's place.

mod access;
mod banks;
mod closing;
mod components;
mod definitions;
mod delegation;
mod durability;
mod enrolment;
mod graphs;
mod jobs;
mod leases;
mod members;
mod methods;
mod missions;
mod outsiders;
mod permissions;
mod replicas;
mod results;
mod runs;
mod secrets;
mod stand_in;
mod steering;
mod targets;
mod tenant;
mod verify_loop;
mod world;
