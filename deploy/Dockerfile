# From the repository's root:  docker build --file deploy/Dockerfile --tag REGISTRY/kubegraft:0.1.0 .

FROM docker.io/library/rust:1.95-bookworm AS build
RUN rustup target add wasm32-unknown-unknown
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo --locked xtask rootfs /rootfs

# `cargo xtask e2e` builds and runs this stage, so it needs no base image and runs no command.
FROM scratch
LABEL org.opencontainers.image.title=kubegraft org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /rootfs /
ENV PATH=/usr/local/bin HOME=/tmp
USER 65532:65532
ENTRYPOINT ["kubegraft"]
CMD ["--help"]
