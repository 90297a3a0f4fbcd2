# The README's commands, on a bare Debian. The image is for the CPU.
FROM debian:12
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates make python3 python3-pip \
    && rm -rf /var/lib/apt/lists/*
COPY . /cntk
WORKDIR /cntk
RUN make demo
RUN make install PREFIX=/usr/local
