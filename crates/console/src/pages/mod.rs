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

use crate::{PageRequest, Params, layout::Page};
use futures::future::{BoxFuture, FutureExt};
use minikafka_types::{Result, error};

fn segments<'a>(page_request: &PageRequest<'a>) -> Vec<&'a str> {
    page_request.path.split('/').filter(|segment| !segment.is_empty()).collect()
}

pub fn show<'a>(page_request: &'a PageRequest) -> BoxFuture<'a, Result<Page>> {
    match segments(page_request)[..] {
        [] => cluster::show(page_request).boxed(),
        ["topics"] => topics::show(page_request).boxed(),
        ["new-topic"] => async { Ok(topic_settings::show_new(page_request)) }.boxed(),
        ["topics", name] => topic::show(page_request, name).boxed(),
        ["topics", name, "records"] => records::show(page_request, name).boxed(),
        ["topics", name, "write"] => write::show(page_request, name).boxed(),
        ["topics", name, "settings"] => topic_settings::show(page_request, name).boxed(),
        ["groups"] => groups::show(page_request).boxed(),
        ["group"] => group::show(page_request).boxed(),
        ["reset"] => reset::show(page_request).boxed(),
        ["events"] => events::show(page_request).boxed(),
        ["transactions"] => transactions::show(page_request).boxed(),
        ["moves"] => moves::show(page_request).boxed(),
        ["mirrors"] => mirrors::show(page_request).boxed(),
        ["access"] => access::show(page_request).boxed(),
        ["quotas"] => quotas::show(page_request).boxed(),
        ["tree"] => tree::show(page_request).boxed(),
        _ => async { Err(error!(ResourceNotFound, "there is no page at this address")) }.boxed(),
    }
}

/// Returns where to go next.
pub fn change<'a>(page_request: &'a PageRequest, form: &'a Params) -> BoxFuture<'a, Result<String>> {
    match segments(page_request)[..] {
        [] => dev::obey(page_request, form).boxed(),
        ["new-topic"] => topic_settings::create(page_request, form).boxed(),
        ["topics", name, "write"] => write::produce(page_request, name, form).boxed(),
        ["topics", name, "settings"] => topic_settings::change(page_request, name, form).boxed(),
        ["reset"] => reset::commit(page_request, form).boxed(),
        ["transactions"] => transactions::abort(page_request, form).boxed(),
        _ => async { Err(error!(InvalidRequest, "nothing can be posted to this address")) }.boxed(),
    }
}
