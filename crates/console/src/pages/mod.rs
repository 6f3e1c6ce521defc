//! Which page an address stands for, and what posting to it does.

mod access;
mod cluster;
mod dev;
mod events;
mod group;
mod groups;
mod map;
mod mirrors;
mod moves;
mod quotas;
mod records;
mod reset;
mod topic;
mod topic_settings;
mod topics;
mod transactions;
mod tree;
mod write;

use crate::{Params, Visit, layout::Page};
use futures::future::{BoxFuture, FutureExt};
use minikafka_types::{Result, error};

fn segments<'a>(visit: &Visit<'a>) -> Vec<&'a str> {
    visit.path.split('/').filter(|segment| !segment.is_empty()).collect()
}

pub fn show<'a>(visit: &'a Visit) -> BoxFuture<'a, Result<Page>> {
    match segments(visit)[..] {
        [] => cluster::show(visit).boxed(),
        ["topics"] => topics::show(visit).boxed(),
        ["new-topic"] => async { Ok(topic_settings::show_new(visit)) }.boxed(),
        ["topics", name] => topic::show(visit, name).boxed(),
        ["topics", name, "records"] => records::show(visit, name).boxed(),
        ["topics", name, "write"] => write::show(visit, name).boxed(),
        ["topics", name, "settings"] => topic_settings::show(visit, name).boxed(),
        ["groups"] => groups::show(visit).boxed(),
        ["group"] => group::show(visit).boxed(),
        ["reset"] => reset::show(visit).boxed(),
        ["events"] => events::show(visit).boxed(),
        ["transactions"] => transactions::show(visit).boxed(),
        ["moves"] => moves::show(visit).boxed(),
        ["mirrors"] => mirrors::show(visit).boxed(),
        ["access"] => access::show(visit).boxed(),
        ["quotas"] => quotas::show(visit).boxed(),
        ["tree"] => tree::show(visit).boxed(),
        _ => async { Err(error!(ResourceNotFound, "there is no page at this address")) }.boxed(),
    }
}

/// Returns where to go next.
pub fn change<'a>(visit: &'a Visit, form: &'a Params) -> BoxFuture<'a, Result<String>> {
    match segments(visit)[..] {
        [] => dev::obey(visit, form).boxed(),
        ["new-topic"] => topic_settings::create(visit, form).boxed(),
        ["topics", name, "write"] => write::produce(visit, name, form).boxed(),
        ["topics", name, "settings"] => topic_settings::change(visit, name, form).boxed(),
        ["reset"] => reset::commit(visit, form).boxed(),
        ["transactions"] => transactions::abort(visit, form).boxed(),
        _ => async { Err(error!(InvalidRequest, "nothing can be posted to this address")) }.boxed(),
    }
}
