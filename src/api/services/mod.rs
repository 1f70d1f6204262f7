//! The gRPC services. A method that is not listed here answers UNIMPLEMENTED.

use tonic::{server::NamedService, service::Routes};

use super::ops::Ops;
use crate::{
    proto::{
        DESCRIPTOR_SET,
        gibson::{
            bank::v1::bank_service_server::*, component::v1::component_service_server::*,
            daemon::v1::daemon_service_server::*, harness::v1::harness_callback_service_server::*,
            job::v1::job_service_server::*, secrets::v1::secrets_service_server::*,
        },
        muster::{
            access_service_server::*, attempt_service_server::*, board_service_server::*, gate_service_server::*,
            loop_service_server::*, run_service_server::*, setting_service_server::*, supervision_service_server::*,
            tenant_service_server::*, worker_service_server::*,
        },
    },
    types::limits::REQUEST_BYTES,
};

pub async fn routes(ops: &Ops) -> anyhow::Result<Routes> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let reflection = || {
        let builder =
            tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTOR_SET);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (mut routes, mut names) = (Routes::builder(), Vec::new());
    routes.add_service(health_service).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
    macro_rules! add {
        ($($server:ident),*) => {$(
            routes.add_service($server::new(ops.clone()).max_decoding_message_size(REQUEST_BYTES));
            names.push(<$server<Ops> as NamedService>::NAME);
        )*};
    }
    add!(RunServiceServer, TenantServiceServer, WorkerServiceServer, DaemonServiceServer, BankServiceServer);
    add!(JobServiceServer, SecretsServiceServer, ComponentServiceServer, HarnessCallbackServiceServer);
    add!(AccessServiceServer, GateServiceServer);
    add!(AttemptServiceServer, SupervisionServiceServer);
    add!(SettingServiceServer);
    add!(BoardServiceServer, LoopServiceServer);
    super::health::report(ops, health, names).await;
    Ok(routes.routes())
}

/// Implements each method by the operation of the same name, or by the one named after `=`.
/// A type after the request's is read from the metadata, and passed as well.
macro_rules! service {
    ($service:ident { $($method:ident($request:ty $(, $headers:ident)?) -> $response:ty $(= $operation:ident)?;)* } $($open:tt)*) => {
        #[tonic::async_trait]
        impl $service for $crate::api::ops::Ops {
            $(async fn $method(&self, request: tonic::Request<$request>) -> tonic::Result<tonic::Response<$response>> {
                let (metadata, mut extensions, message) = request.into_parts();
                let caller = extensions.remove::<$crate::auth::Caller>();
                let caller = caller.ok_or_else(|| tonic::Status::unauthenticated("this method needs a token"))?;
                let span = $crate::telemetry::call(stringify!($service), stringify!($method), &metadata);
                let answer = tracing::Instrument::instrument(
                    operation!($($operation)? $method)(self, &caller, message $(, $crate::api::headers::$headers::read(&metadata)?)?),
                    span.clone(),
                );
                answer.await.map(tonic::Response::new).inspect_err(|status| $crate::telemetry::fail(&span, status.code()))
            })*
            $($open)*
        }
    };
}

macro_rules! operation {
    ($name:ident $($unused:ident)?) => {
        $crate::api::ops::Ops::$name
    };
}

// After the macros, which they use.
mod access;
mod attempt;
mod bank;
mod board;
mod component;
mod daemon;
mod gate;
mod harness;
mod job;
mod loops;
mod run;
mod secrets;
mod setting;
mod tenant;
mod worker;
