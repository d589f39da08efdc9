# The image of every role. Build it from the repository's root:
#   docker build --file deploy/Dockerfile --tag skerry:local .

# It needs cargo, make, and C and C++ compilers.
ARG BUILD_IMAGE=rust:1.95-bookworm
# It needs libstdc++, a glibc as new as the builder's, and sh for the health checks.
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked \
 && mkdir -p /out/data /out/secret && mv target/release/skerry /out && rm -r target

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/skerry /usr/local/bin/skerry
# A new volume takes its owner from these folders.
COPY --from=build --chown=10001:10001 /out/data /data
COPY --from=build --chown=10001:10001 /out/secret /secret
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["skerry"]
CMD ["node", "--bind", "*"]
