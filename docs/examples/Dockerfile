# From the repository's root: docker build -f docs/examples/Dockerfile -t tool-ledger .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 ledger && install -d -o ledger -m 700 /var/lib/ledger
COPY --from=build /usr/local/bin/ledger /usr/local/bin/
USER 10001
WORKDIR /var/lib/ledger
ENV LEDGER_HOME=/var/lib/ledger
VOLUME /var/lib/ledger
EXPOSE 7431
ENTRYPOINT ["ledger"]
# Publish the port only to a proxy that provides TLS.
CMD ["serve", "--listen", "0.0.0.0:7431", "--behind-tls-proxy"]
