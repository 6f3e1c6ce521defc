use crate::*;

#[tokio::test]
async fn quick_a_stock_grpc_stub_works_through_any_broker() {
    let cluster = Cluster::start(Shape::Combined, &[]).await;
    cluster.text("topic create t --replica-assignment 1:2:3");
    let mut python = Command::new(project_path("target/python/bin/python"));
    succeeded(run(
        python.arg(project_path("tests/clients/grpc_client.py")).arg(project_path("proto")).arg(cluster.address(2)),
        b"",
    ));
    assert_eq!(cluster.text("consume t -e -n 3"), "one\ntwo\nthree\n");
}
