//! Questions about ACLs, users and logins.

use super::make::*;
use super::script::Script;
use kafka_protocol::messages::create_acls_request::AclCreation;

const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
const ALL: i8 = 2;
const READ: i8 = 3;
const DESCRIBE: i8 = 8;

fn allow(resource: i8, name: &str, host: &str, operation: i8) -> AclCreation {
    let rule = AclCreation::default().with_resource_type(resource).with_resource_name(text(name));
    let rule = rule.with_principal(text("User:ANONYMOUS")).with_host(text(host)).with_operation(operation);
    rule.with_resource_pattern_type(3).with_permission_type(3)
}

/// Gives each [`Asker`](super::script::Asker) its rights.
pub fn grant(script: &mut Script) {
    for (host, operation) in [("127.0.0.1", ALL), ("127.0.0.2", DESCRIBE)] {
        let everything = [(CLUSTER, "kafka-cluster"), (TOPIC, "*"), (GROUP, "*"), (TRANSACTIONAL_ID, "*")];
        let creations = everything.map(|(resource, name)| allow(resource, name, host, operation));
        let results = script.admin.call(3, &message!(CreateAclsRequest { creations: creations.into() })).results;
        assert!(results.iter().all(|result| result.error_code == 0));
    }
    script.settle();
}

pub fn ask(script: &mut Script) {
    acls(script);
    users(script);
    script.case("PLAIN", |_, _| message!(SaslHandshakeRequest { mechanism: text("PLAIN") }));
    script.case("a password", |_, _| message!(SaslAuthenticateRequest { auth_bytes: "\0a\0b".into() }));
}

fn acls(script: &mut Script) {
    type Edit = fn(&mut AclCreation);
    let rules: [(&str, Edit); 13] = [
        ("a rule", |_| ()),
        ("a second rule", |rule| rule.operation = DESCRIBE),
        ("a prefix", |rule| rule.resource_pattern_type = 4),
        ("any pattern", |rule| rule.resource_pattern_type = 1),
        ("any resource", |rule| rule.resource_type = 1),
        ("any operation", |rule| rule.operation = 1),
        ("any permission", |rule| rule.permission_type = 1),
        ("no name", |rule| rule.resource_name = text("")),
        ("a bare principal", |rule| rule.principal = text("ann")),
        ("another cluster", |rule| rule.resource_type = CLUSTER),
        ("a transactional id", |rule| rule.resource_type = TRANSACTIONAL_ID),
        ("ClusterAction", |rule| *rule = allow(CLUSTER, "kafka-cluster", "10.0.0.1", 9)),
        ("a host name", |rule| *rule = allow(GROUP, "hosted", "example.org", READ)),
    ];
    for (case, edit) in rules {
        script.case(case, |_, _| {
            let mut rule = allow(TOPIC, "ruled", "10.0.0.1", READ);
            edit(&mut rule);
            message!(CreateAclsRequest { creations: vec![rule] })
        });
    }
    for (topic, pattern) in [("ruled", 3), ("ruled", 1), ("ruled-too", 2), ("other", 3)] {
        script.case(&format!("{topic} by pattern {pattern}"), |_, _| {
            message!(DescribeAclsRequest {
                resource_type_filter: TOPIC,
                resource_name_filter: Some(text(topic)),
                pattern_type_filter: pattern,
                principal_filter: None,
                host_filter: Some(text("10.0.0.1")),
                operation: 1,
                permission_type: 1,
            })
        });
    }
    script.case("rules", |_, _| {
        message!(DeleteAclsRequest {
            filters: list![{
                resource_type_filter: TOPIC,
                resource_name_filter: Some(text("ruled")),
                pattern_type_filter: 1,
                principal_filter: None,
                host_filter: None,
                operation: 1,
                permission_type: 1,
            }],
        })
    });
}

fn users(script: &mut Script) {
    let set = |user: &str, mechanism, iterations| {
        message!(AlterUserScramCredentialsRequest {
            upsertions: list![{ name: text(user), mechanism: mechanism, iterations: iterations, salt: "salt".into(), salted_password: vec![7; 32].into() }],
        })
    };
    for (user, mechanism, iterations) in
        [("ann", 1, 4096), ("", 1, 4096), ("bob", 9, 4096), ("bob", 1, 5), ("bob", 1, 99_999)]
    {
        script.case(&format!("{user:?}, mechanism {mechanism}, {iterations} rounds"), |_, _| {
            set(user, mechanism, iterations)
        });
    }
    script.case("a password twice", |_, _| {
        let mut request = set("bob", 1, 4096);
        request.upsertions.extend_from_within(..);
        request
    });
    script.case("all", |_, _| message!(DescribeUserScramCredentialsRequest { users: None }));
    for users in [["ann", "bob"], ["ann", "ann"]] {
        script.case(&format!("{users:?}"), |_, _| {
            message!(DescribeUserScramCredentialsRequest {
                users: Some(list![{ name: text(users[0]) }, { name: text(users[1]) }])
            })
        });
    }
    for (user, mechanism) in [("bob", 1), ("ann", 2), ("ann", 1)] {
        script.case(&format!("deleting {user}'s mechanism {mechanism}"), |_, _| {
            message!(AlterUserScramCredentialsRequest { deletions: list![{ name: text(user), mechanism: mechanism }] })
        });
    }
}
