# The context is bin/image, which `make image` fills with static binaries.
FROM scratch
ARG TARGETARCH
ARG VERSION
LABEL org.opencontainers.image.title=spillway \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0
COPY --chmod=0555 $TARGETARCH/spillway $TARGETARCH/spillway-scheduler /
USER 65532:65532
ENTRYPOINT ["/spillway"]
