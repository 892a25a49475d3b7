# From the top of the checkout: docker build -f deploy/Dockerfile -t shufflebox:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --home-dir /data --shell /usr/sbin/nologin shufflebox \
 && install -d -o shufflebox -g shufflebox -m 0700 /data
COPY --from=build /src/target/dist/shufflebox /usr/local/bin/
USER 10001:10001
WORKDIR /data
EXPOSE 7070 7071
ENTRYPOINT ["shufflebox"]
