fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let files = protox::compile(["minikafka/v1/minikafka.proto", "minikafka/internal/v1/peer.proto"], ["../../proto"])?;
    tonic_prost_build::configure()
        .extern_path(".minikafka.v1", "::minikafka_types::api")
        .extern_path(".minikafka.internal.v1", "::minikafka_types::internal")
        .compile_fds(files)?;
    Ok(())
}
