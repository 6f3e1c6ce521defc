FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN RUSTFLAGS='-C target-feature=+crt-static' cargo install --locked --path crates/minikafka --root /out \
    --target "$(rustc --print host-tuple)" && mkdir /out/data

FROM scratch
COPY --from=build /out/bin/minikafka /usr/bin/minikafka
COPY --from=build --chown=10001:10001 /out/data /data
USER 10001:10001
ENV MINIKAFKA_KAFKA_ENV=true
WORKDIR /data
ENTRYPOINT ["minikafka"]
CMD ["node"]
