# docker build --build-arg RELEASE=3.6 -t rung:3.6 .
# packaging/images.mk defines the content. "make images" builds the same with no Docker.
FROM golang:1.26 AS build
ARG RELEASE=3.7
WORKDIR /src
COPY . .
RUN make image-tree RELEASES="$RELEASE" TREE=/out

FROM scratch
COPY --from=build /out /
ENV PATH=/usr/local/bin
EXPOSE 2379 2380
CMD ["rung"]
