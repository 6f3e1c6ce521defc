//! The calls of the schema registry. Its rules ask for the rights to each subject that they come to.

use super::writing::Repeat;
use super::{Schemas, Work};
use crate::call::*;
use crate::caller::Caller;
use crate::controller::Admin;
use minikafka_types::Result;
use minikafka_types::api::{Operation::*, get_schema_request::Which, *};

/// Any broker answers a read, and passes a change on once it has seen that there is one.
fn here<'a>(needs: Permission<'a>, cost: Cost<'a>, audited: Audited<'a>) -> Declaration<'a> {
    Declaration { needs, served_by: Route::Here, cost, audited }
}

/// Its text is copied a few times while it waits for its turn.
fn cost_of(schema: &Option<Schema>) -> Cost<'static> {
    Cost { weight: 2 * schema.as_ref().map_or(0, prost::Message::encoded_len), ..Cost::FIXED }
}

impl Serve for RegisterSchemaRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::Subject(Write, &self.subject), cost_of(&self.schema), Audited::Change(self))
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<SchemaVersion> {
        schemas.change(caller, &self, Repeat::IsARead, |view| view.register(&self)).await
    }
}

impl Serve for FindSchemaRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::Subject(Describe, &self.subject), cost_of(&self.schema), Audited::No)
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<SchemaVersion> {
        schemas.read(caller, Work::Heavy, |view| view.find(&self)).await
    }
}

impl Serve for GetSchemaRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::ForEachItem, Cost::LONG_ANSWER, Audited::No)
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<GetSchemaResponse> {
        let is_plain = self.form() == SchemaForm::Stored && !self.with_dependencies && self.properties.is_empty();
        let work = if is_plain { Work::Light } else { Work::Heavy };
        match self.which {
            Some(Which::Id(_) | Which::Guid(_)) => schemas.read_lasting(caller, work, |view| view.get(&self)).await,
            _ => Box::pin(schemas.read(caller, work, |view| view.get(&self))).await,
        }
    }
}

impl Serve for ListSchemasRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::ForEachItem, Cost::LONG_ANSWER, Audited::No)
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<ListSchemasResponse> {
        schemas.read(caller, Work::Heavy, |view| view.list(&self)).await
    }
}

impl Serve for CheckSchemaRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::Subject(Describe, &self.subject), cost_of(&self.schema), Audited::No)
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<CheckSchemaResponse> {
        schemas.read(caller, Work::Heavy, |view| view.check(&self)).await
    }
}

impl Serve for DeleteSchemaRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::Subject(Delete, &self.subject), Cost::FIXED, Audited::Change(self))
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<DeleteSchemaResponse> {
        schemas.change(caller, &self, Repeat::NeedsCertainty, |view| view.delete(&self)).await
    }
}

impl Serve for DescribeSubjectRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::Subject(Describe, &self.subject), Cost::FIXED, Audited::No)
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<DescribeSubjectResponse> {
        let mut described = schemas.read(caller, Work::Light, |view| view.describe(&self)).await?;
        if let Err(refusal) = schemas.check_may_write() {
            described.read_only_because = refusal.message;
        }
        Ok(described)
    }
}

impl Serve for AlterSubjectRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::Subject(AlterConfigs, &self.subject), Cost::FIXED, Audited::Change(self))
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<Done> {
        schemas.change(caller, &self, Repeat::NeedsCertainty, |view| view.alter(&self)).await
    }
}

impl Serve for ImportSchemasRequest {
    type Service = Schemas;

    fn declare(&self) -> Declaration<'_> {
        here(Permission::Cluster(Alter), Cost::items(self.versions.len()), Audited::Change(self))
    }

    async fn serve(self, schemas: &Schemas, caller: &Caller) -> Result<ImportSchemasResponse> {
        schemas.change(caller, &self, Repeat::NeedsCertainty, |view| view.import(&self)).await
    }
}

impl Serve for AdoptSchemasRequest {
    type Service = Admin;

    fn declare(&self) -> Declaration<'_> {
        Declaration::of_cluster_change(self)
    }

    async fn serve(self, admin: &Admin, _: &Caller) -> Result<Done> {
        admin.adopt_schemas(&self).await
    }
}
