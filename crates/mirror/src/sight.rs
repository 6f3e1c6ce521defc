//! Finding out what a source's ACLs hide. A listing leaves that out in silence, but a name that is asked for is refused.

use crate::Selection;
use minikafka_types::api::{Acl, Resource};
use std::collections::BTreeMap;

/// No real name ends like this, so the answer holds for all that no rule is about.
const ANY_NAME: &str = "minikafka-mirror-probe";

/// The names to ask for, each with the names that it stands for. `acls` are those that could be read.
pub fn probes(resource: Resource, acls: &[Acl], selection: &Selection) -> BTreeMap<String, String> {
    let is_topic = resource == Resource::Topic;
    let mut probes = BTreeMap::new();
    if is_topic {
        probes.extend(selection.names().into_iter().map(|name| (name.clone(), name)));
    }
    if is_topic && !selection.is_open_ended() {
        return probes;
    }
    probes.insert(ANY_NAME.into(), "*".into());
    for Acl { name, prefixed, .. } in acls.iter().filter(|acl| acl.resource() == resource && acl.name != "*") {
        let probe = if *prefixed { format!("{name}{ANY_NAME}") } else { name.clone() };
        let is_left_out = is_topic
            && (name.starts_with("__") || if *prefixed { selection.excludes(&probe) } else { !selection.has(name) });
        if !is_left_out {
            probes.insert(probe, if *prefixed { format!("{name}*") } else { name.clone() });
        }
    }
    probes
}

#[test]
fn only_what_could_be_copied_is_asked_for() {
    let rule =
        |name: &str, prefixed| Acl { resource: Resource::Topic.into(), name: name.into(), prefixed, ..Acl::default() };
    let acls = [rule("*", false), rule("pay", true), rule("audit", false), rule("__consumer_offsets", false)];
    let asked = |topics: &str, exclude: &str| {
        let mirror = minikafka_types::internal::Mirror {
            topic_regex: topics.into(),
            exclude_regex: exclude.into(),
            ..Default::default()
        };
        Vec::from_iter(probes(Resource::Topic, &acls, &Selection::of(&mirror).unwrap()).into_values())
    };
    assert_eq!(asked("", ""), ["audit", "*", "pay*"]);
    assert_eq!(asked("", "audit,pay.*"), ["*"]);
    assert_eq!(asked("orders,audit", ""), ["audit", "orders"]);
}
