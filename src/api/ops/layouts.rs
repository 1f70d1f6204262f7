//! A definition as a drawing, and where people have put its nodes.

use std::collections::HashSet;

use prost::Message;
use tonic::Status;

use super::{Ops, accept, definitions::mission_of};
use crate::{
    api::{
        error::{Result, invalid},
        view,
    },
    auth::{Caller, Need},
    proto::gibson::daemon::v1 as proto,
    store,
    types::{Role, limits},
};

/// A position may name a node that the definition lacks: an editor saves the two separately.
fn check(layout: &proto::MissionLayout) -> Result<()> {
    if layout.nodes.len() > limits::NODES || layout.encoded_len() > limits::DEFINITION_BYTES {
        let (nodes, size) = (limits::NODES, limits::DEFINITION_BYTES / limits::MIB);
        return Err(Status::resource_exhausted(format!("a layout may have at most {nodes} nodes and {size} MiB")));
    }
    let mut placed = HashSet::new();
    for (position, node) in layout.nodes.iter().enumerate() {
        if node.node_id.is_empty() || !placed.insert(&node.node_id) {
            return Err(invalid(&format!("layout.nodes[{position}].node_id"), "must name a node, and only once"));
        }
        if !(node.x.is_finite() && node.y.is_finite()) {
            return Err(invalid(&format!("layout.nodes[{position}]"), "x and y must be finite"));
        }
    }
    if layout.viewport.iter().flat_map(|view| [view.x, view.y, view.zoom]).any(|number| !number.is_finite()) {
        return Err(invalid("layout.viewport", "x, y and zoom must be finite"));
    }
    Ok(())
}

impl Ops {
    pub async fn get_mission_graph(
        &self,
        caller: &Caller,
        request: proto::GetMissionGraphRequest,
    ) -> Result<proto::GetMissionGraphResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let (_, mission) = mission_of(&catalog, &request.mission_definition_id)?;
        let (definition, plan) = (self.store.definition(&mission.plan).await?, self.store.plan(&mission.plan).await?);
        let graph = view::graph(&definition, &plan, &self.store.layout(mission.id).await?);
        Ok(proto::GetMissionGraphResponse { graph: Some(graph) })
    }

    pub async fn get_mission_layout(
        &self,
        caller: &Caller,
        request: proto::GetMissionLayoutRequest,
    ) -> Result<proto::GetMissionLayoutResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let id = mission_of(&*self.store.catalog(&caller.tenant).await?, &request.mission_definition_id)?.1.id;
        Ok(proto::GetMissionLayoutResponse { layout: Some(self.store.layout(id).await?) })
    }

    pub async fn save_mission_layout(
        &self,
        caller: &Caller,
        request: proto::SaveMissionLayoutRequest,
    ) -> Result<proto::SaveMissionLayoutResponse> {
        accept(caller, Need::Role(Role::Writer), &request)?;
        let layout = request.layout.ok_or_else(|| invalid("layout", "is required"))?;
        check(&layout)?;
        let id = mission_of(&*self.store.catalog(&caller.tenant).await?, &layout.mission_definition_id)?.1.id;
        let stale = || Status::aborted("expected_version is not the layout's version; GetMissionLayout gives that");
        let expected = Some(&request.expected_version).filter(|version| !version.is_empty());
        let replaced = expected.map(|version| version.parse().map_err(|_| stale())).transpose()?;
        match self.store.save_layout(id, replaced, &layout).await {
            Err(store::Error::Conflict) => Err(stale()),
            saved => Ok(proto::SaveMissionLayoutResponse { version: saved?.to_string() }),
        }
    }
}
