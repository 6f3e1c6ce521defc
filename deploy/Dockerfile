FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo rustc --release --locked -p minikafka --bin minikafka -- -C target-feature=+crt-static -C strip=symbols \
    && mkdir /data

FROM scratch
COPY --from=build /source/target/release/minikafka /usr/bin/minikafka
# For a mirror's source or an identity provider whose certificate is from a public authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=10001:10001 /data /data
COPY --from=build --chown=10001:10001 /data /bucket
# Where compose files that were written for Kafka put log.dirs.
COPY --from=build --chown=10001:10001 /data /tmp
COPY --from=build --chown=10001:10001 /data /var/lib/kafka/data
COPY --from=build --chown=10001:10001 /data /bitnami/kafka
USER 10001:10001
ENV MINIKAFKA_KAFKA_ENV=true
WORKDIR /data
ENTRYPOINT ["minikafka"]
CMD ["node"]
