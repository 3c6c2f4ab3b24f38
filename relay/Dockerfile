# From the repository's root:
#   docker build --file relay/Dockerfile --tag IMAGE .

# Both stages are on the same Debian release, so that the binary finds the glibc it was linked against.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked -p elbow-relay \
    && cp target/release/elbow-relay /elbow-relay

# glibc and CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
LABEL org.opencontainers.image.title="elbow-relay" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /usr/share/doc/elbow-relay/LICENSE
COPY --from=build /elbow-relay /usr/local/bin/elbow-relay
# By number, because the kubelet cannot verify runAsNonRoot for a name.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/elbow-relay"]
