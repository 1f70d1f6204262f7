//! What is kept beside a mission's definition, and is too large for the catalog: its source text and its layout.

use prost::Message;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, sea_query::Expr};

use super::{Error, Result, Store, dialect, entity::entity};
use crate::{proto::gibson::daemon::v1::MissionLayout, types::DefinitionId};

entity!(
    /// The text that a definition was made from, under its hash.
    source, "sources" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub digest: String,
        pub body: Vec<u8>,
    }
);

entity!(
    /// An encoded `MissionLayout`.
    layout, "layouts" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub definition: Uuid,
        pub version: i64,
        pub body: Vec<u8>,
    }
);

impl Store {
    /// Returns its digest.
    pub async fn save_source(&self, text: String) -> Result<String> {
        let digest = blake3::hash(text.as_bytes()).to_hex().to_string();
        let row = source::Model { digest: digest.clone(), body: text.into_bytes() };
        dialect::insert_missing(self.writer(), vec![row]).await?;
        Ok(digest)
    }

    pub async fn source(&self, digest: &str) -> Result<String> {
        let row = source::Entity::find_by_id(digest).one(self.reader()).await?;
        let row = row.ok_or_else(|| Error::Unreadable(format!("mission source {digest} is missing")))?;
        String::from_utf8(row.body).map_err(Error::unreadable)
    }

    /// One that was never saved has no positions and no version.
    pub async fn layout(&self, id: DefinitionId) -> Result<MissionLayout> {
        let row = layout::Entity::find_by_id(id.0).one(self.reader()).await?;
        let (version, body) = row.map(|row| (row.version.to_string(), row.body)).unwrap_or_default();
        let layout = MissionLayout::decode(body.as_slice()).map_err(Error::unreadable)?;
        Ok(MissionLayout { mission_definition_id: id.to_string(), version, ..layout })
    }

    /// Returns the new version, or [`Error::Conflict`] if the stored one is not `replaced`.
    pub async fn save_layout(&self, id: DefinitionId, replaced: Option<u32>, layout: &MissionLayout) -> Result<i64> {
        let (version, body) = (replaced.map_or(0, i64::from) + 1, layout.encode_to_vec());
        if replaced.is_none() {
            dialect::insert(self.writer(), vec![layout::Model { definition: id.0, version, body }], None).await?;
            return Ok(version);
        }
        let update = layout::Entity::update_many()
            .col_expr(layout::Column::Version, Expr::value(version))
            .col_expr(layout::Column::Body, Expr::value(body))
            .filter(layout::Column::Definition.eq(id.0))
            .filter(layout::Column::Version.eq(version - 1));
        if update.exec(self.writer()).await?.rows_affected == 1 { Ok(version) } else { Err(Error::Conflict) }
    }
}
