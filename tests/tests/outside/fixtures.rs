//! The examples of `docs/fixtures.md`.

use crate::*;

const EXAMPLES: [&str; 4] = ["test_orders.py", "orders_test.go", "OrdersTest.java", "orders.rs"];

/// In a copy of the examples, with the binary on the path.
fn shell(script: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    for name in EXAMPLES {
        std::fs::copy(project_path(&format!("examples/fixtures/{name}")), scratch.path().join(name)).unwrap();
    }
    let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(&scratch).env("PATH", path).env("TOOLS", project_path("target"));
    String::from_utf8(succeeded(run(&mut shell, b""))).unwrap()
}

#[test]
fn quick_the_page_of_fixtures_shows_the_examples_that_run() {
    let page = std::fs::read_to_string(project_path("docs/fixtures.md")).unwrap();
    for name in EXAMPLES {
        let example = std::fs::read_to_string(project_path(&format!("examples/fixtures/{name}"))).unwrap();
        assert!(page.contains(&example), "docs/fixtures.md differs from {name}");
    }
    assert!(shell("$TOOLS/python/bin/pytest -q").contains("1 passed"));
    assert!(shell(r#"test -z "$(gofmt -l .)"; go test -count=1 -v orders_test.go"#).contains("--- PASS"));
    assert!(shell("rustc --edition 2024 -D warnings --test orders.rs; ./orders").contains("1 passed"));
    let junit = r#"jars="$TOOLS/junit/*:$TOOLS/kafka-4/*"
        javac -Xlint:all,-path,-classfile -Werror -proc:none -cp "$jars" OrdersTest.java
        java -cp "$jars:." org.junit.platform.console.ConsoleLauncher execute --select-class OrdersTest"#;
    assert!(shell(junit).contains("1 tests successful"));
}
