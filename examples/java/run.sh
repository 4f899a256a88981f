#!/bin/sh
# Builds Classify.java with Debian's packages, which docs/mobile.md lists, and runs it: run.sh HOST:PORT PHOTO [LABEL]
set -eu
here=$(dirname "$0")
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT

classpath=$build:$here/..
for jar in grpc-api grpc-context grpc-core grpc-netty grpc-protobuf-lite grpc-stub protobuf guava gson perfmark-api \
    geronimo-annotation-1.3-spec netty-buffer netty-codec netty-codec-http netty-codec-http2 netty-common \
    netty-handler netty-resolver netty-transport; do
    classpath=$classpath:/usr/share/java/$jar.jar
done

protoc -I "$here/../../protos" --plugin=protoc-gen-grpc="$(command -v grpc_java_plugin)" \
    --java_out="lite:$build" --grpc_out="lite:$build" edged/v1/edged.proto
javac -classpath "$classpath" -d "$build" "$here/Classify.java" "$build"/dev/edged/v1/*.java
java -classpath "$classpath" Classify "$@"
