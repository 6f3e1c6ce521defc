use std::error::Error;
use std::path::PathBuf;

const FILES: [&str; 2] = ["minikafka/v1/minikafka.proto", "minikafka/internal/v1/peer.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let files = protox::compile(FILES, ["../../proto"])?;
    let generate = |folder: &str, builder: tonic_prost_build::Builder| -> Result<(), Box<dyn Error>> {
        let out = PathBuf::from(std::env::var("OUT_DIR")?).join(folder);
        std::fs::create_dir_all(&out)?;
        let builder = builder
            .out_dir(out)
            .extern_path(".minikafka.v1", "::minikafka_types::api")
            .extern_path(".minikafka.internal.v1", "::minikafka_types::wire");
        Ok(builder.compile_fds(files.clone())?)
    };
    // Servers bound what they decode, so they have other codecs than clients.
    let server = |codec| tonic_prost_build::configure().build_client(false).codec_path(codec);
    generate("client", tonic_prost_build::configure().build_server(false))?;
    generate("server", server("crate::codec::ForClients"))?;
    generate("peer", server("crate::codec::ForNodes"))
}
