use prost::Message;
use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let public = protox::compile(["minikafka/v1/minikafka.proto"], ["../../proto"])?;
    fs::write(out.join("public.bin"), public.encode_to_vec())?;
    let all = protox::compile(["minikafka/v1/minikafka.proto", "minikafka/internal/v1/peer.proto"], ["../../proto"])?;
    prost_build::Config::new().bytes(["."]).btree_map(["."]).compile_fds(all)?;
    Ok(())
}
