# From the repository's root: docker build -f deploy/Dockerfile -t tactus .
FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release

FROM python:3.14-slim-trixie
COPY --from=build /source/target/release/tactus /usr/local/bin/
RUN useradd --system --uid 10001 tactus && install -d -o tactus -m 700 /var/lib/tactus
USER 10001
ENV TACTUS_HOME=/var/lib/tactus
VOLUME /var/lib/tactus
EXPOSE 8080 8081
ENTRYPOINT ["tactus"]
# The control port stays on loopback: reach it with `docker exec`, or give a node file with [tls].
CMD ["up", "--listen", "0.0.0.0:8080", "--strict-listen", "0.0.0.0:8081"]
