use std::error::Error;
use std::path::PathBuf;

const FILES: [&str; 1] = ["minikafka/v1/minikafka.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let files = protox::compile(FILES, ["../../proto"])?;
    let generate = |folder: &str, builder: tonic_prost_build::Builder| -> Result<(), Box<dyn Error>> {
        let out = PathBuf::from(std::env::var("OUT_DIR")?).join(folder);
        std::fs::create_dir_all(&out)?;
        let builder = builder.out_dir(out).extern_path(".minikafka.v1", "::minikafka_types::api");
        Ok(builder.compile_fds(files.clone())?)
    };
    // Servers bound what they decode, so they have other codecs than clients.
    generate("server", tonic_prost_build::configure().build_client(false).codec_path("crate::codec::Bounded"))?;
    generate("client", tonic_prost_build::configure().build_server(false))
}
