//! Users and ACLs.

use crate::widgets::*;
use crate::{PageRequest, layout::Page};
use maud::{Markup, html};
use minikafka_types::api::*;
use minikafka_types::{Result, text::list};

fn user_row(user: &UserInfo) -> Markup {
    let mechanisms = user.iterations.keys().filter_map(|number| Mechanism::try_from(*number).ok());
    html! { tr { td.name { (text(&user.name)) } td { (list(mechanisms.map(Mechanism::sasl_name))) } } }
}

fn acl_row(acl: &Acl) -> Markup {
    html! {
        tr {
            td.name { (text(&acl.principal)) }
            td { @if acl.deny { span.badge.bad { "deny" } } @else { span.badge.good { "allow" } } }
            td { (format!("{:?}", acl.operation())) }
            td { (format!("{:?}", acl.resource())) }
            td.name { (text(&acl.name)) @if acl.prefixed { " " span.badge { "prefix" } } }
            td { (text(&acl.host)) }
        }
    }
}

pub async fn show(page_request: &PageRequest<'_>) -> Result<Page> {
    let mut users = page_request.call(ListUsersRequest {}).await?.users;
    let mut acls = page_request.call(ListAclsRequest {}).await?.acls;
    users.retain(|user| is_sought(page_request, &user.name));
    acls.retain(|acl| is_sought(page_request, &acl.principal) || is_sought(page_request, &acl.name));
    let users = paged(page_request, &users);
    let acls = paged(page_request, &acls);
    let headings = ["Principal", "Permission", "Operation", "Resource", "Name", "From host"];
    let body = html! {
        h1 { "Access" }
        @if page_request.calls.node.config().access.is_none() {
            p.banner.warn { "Every caller may do everything, because " code { "authorizer.class.name" } " is not set." }
        }
        (search(page_request, "users and rules", html! {}))
        section.card {
            h2 { "Users" }
            @if users.rows.is_empty() { (empty("There are none here. `minikafka user` manages them.")) }
            @else { (table(&["User", "Mechanisms"], html! { @for user in users.rows { (user_row(user)) } })) (users.pager) }
        }
        section.card {
            h2 { "ACLs" }
            @if acls.rows.is_empty() { (empty("There are none here. `minikafka acl` manages them.")) }
            @else { (table(&headings, html! { @for acl in acls.rows { (acl_row(acl)) } })) (acls.pager) }
        }
    };
    Ok(Page::new("Access", body))
}
