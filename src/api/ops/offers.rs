//! The tools, agents and plugins that can take work now: one entry for each instance or worker that offers one.

use super::{Ops, accept};
use crate::{
    api::error::Result,
    auth::{Caller, Need},
    engine::Queue,
    proto::gibson::daemon::v1::{self as proto, PluginInfo},
    types::{ComponentKind, Role},
};

impl Ops {
    /// Each with its capabilities.
    async fn offers(&self, caller: &Caller, kind: ComponentKind) -> Result<Vec<(PluginInfo, Vec<String>)>> {
        let mut offers = Vec::new();
        for worker in self.store.live_workers(&caller.tenant).await? {
            let (profile, health) =
                (&worker.profile, Some(&*worker.profile.health).filter(|health| !health.is_empty()));
            for queue in &worker.queues {
                if let Queue::Component(component) = queue
                    && component.kind == kind
                {
                    let info = PluginInfo {
                        id: worker.id.to_string(),
                        name: component.name.to_string(),
                        version: profile.version.clone(),
                        endpoint: profile.endpoint.clone(),
                        description: profile.description.clone(),
                        health: health.unwrap_or("healthy").to_owned(),
                        last_seen: worker.last_heard.seconds(),
                    };
                    offers.push((info, profile.capabilities.clone()));
                }
            }
        }
        offers.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        Ok(offers)
    }

    pub async fn list_agents(
        &self,
        caller: &Caller,
        request: proto::ListAgentsRequest,
    ) -> Result<proto::ListAgentsResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let kind = ComponentKind::Agent.to_string();
        let offers = self.offers(caller, ComponentKind::Agent).await?.into_iter();
        let agents = offers.filter(|_| request.kind.is_empty() || request.kind == kind).map(|(info, capabilities)| {
            let PluginInfo { id, name, version, endpoint, health, last_seen, .. } = info;
            proto::AgentInfo { id, name, kind: kind.clone(), version, endpoint, capabilities, health, last_seen }
        });
        Ok(proto::ListAgentsResponse { agents: agents.collect() })
    }

    pub async fn list_tools(
        &self,
        caller: &Caller,
        request: proto::ListToolsRequest,
    ) -> Result<proto::ListToolsResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let tools = self.offers(caller, ComponentKind::Tool).await?.into_iter().map(|(info, _)| {
            let PluginInfo { id, name, version, endpoint, description, health, last_seen } = info;
            proto::ToolInfo { id, name, version, endpoint, description, health, last_seen, capabilities: None }
        });
        Ok(proto::ListToolsResponse { tools: tools.collect() })
    }

    pub async fn list_plugins(
        &self,
        caller: &Caller,
        request: proto::ListPluginsRequest,
    ) -> Result<proto::ListPluginsResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let offers = self.offers(caller, ComponentKind::Plugin).await?;
        Ok(proto::ListPluginsResponse { plugins: offers.into_iter().map(|(info, _)| info).collect() })
    }
}
