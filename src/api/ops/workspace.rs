//! Finds a mission's workspace among the tenant's connectors, which are the only places that a run may clone from.

use crate::{
    plan::{Plan, WorkspaceRepository},
    proto::{muster, rules::Violation},
    store::Catalog,
    types::{repository::check_project, text},
};

/// The repositories that the plan's tool and agent nodes start in.
pub fn locate(catalog: &Catalog, plan: &Plan) -> Result<Vec<muster::Repository>, Violation> {
    let located = plan.workspace.iter().enumerate().map(|(position, repository)| {
        under_connector(catalog, repository).map_err(|(field, message)| Violation {
            field: format!("workspace.repositories[{position}].{field}"),
            message,
        })
    });
    located.collect()
}

/// The nearest connector wins. An error names its field.
fn under_connector(
    catalog: &Catalog,
    WorkspaceRepository { name, url, branch, credential_name }: &WorkspaceRepository,
) -> Result<muster::Repository, (&'static str, String)> {
    let url = url.strip_prefix("file://").unwrap_or(url).trim_end_matches('/');
    let above = catalog.connectors.iter().filter_map(|(name, connector)| {
        let project = url.strip_prefix(connector.url.trim_end_matches('/'))?.strip_prefix('/')?;
        check_project(project).is_ok().then_some((name, connector, project))
    });
    let mut above: Vec<_> = above.collect();
    if above.is_empty() {
        let message =
            format!("repository `{name}` lies under no connector; define one under [connectors] in muster.toml");
        return Err(("url", message));
    }
    above.retain(|(_, connector, _)| credential_name.is_none() || connector.secret == *credential_name);
    let (connector, _, project) = above.into_iter().min_by_key(|(.., project)| project.len()).ok_or_else(|| {
        let secret = text::line(credential_name.as_deref().unwrap_or_default(), 80);
        ("credential_name", format!("`{secret}` is not the secret of the repository's connector; leave it out"))
    })?;
    Ok(muster::Repository {
        name: name.to_string(),
        connector: connector.clone(),
        project: project.to_owned(),
        base_branch: branch.clone().unwrap_or_default(),
        ..Default::default()
    })
}
