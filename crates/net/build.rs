//! Generates the gRPC types from `proto/`, with a compiler written in Rust in place of protoc.

const PROTO_DIR: &str = "../../proto";
const FILES: [&str; 4] = ["topology.proto", "member.proto", "sentinel.proto", "peer.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={PROTO_DIR}");
    let descriptors = protox::compile(FILES, [PROTO_DIR])?;
    tonic_prost_build::configure().btree_map(".").compile_fds(descriptors)?;
    Ok(())
}
