import com.google.gson.Gson;
import com.google.gson.reflect.TypeToken;
import com.google.protobuf.ByteString;
import dev.edged.v1.DescribeRequest;
import dev.edged.v1.DescribeResponse;
import dev.edged.v1.EdgedServiceGrpc;
import dev.edged.v1.EdgedServiceGrpc.EdgedServiceBlockingStub;
import dev.edged.v1.FeedbackRequest;
import dev.edged.v1.InferRequest;
import dev.edged.v1.InferResponse;
import dev.edged.v1.Prediction;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.StatusRuntimeException;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.Reader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Classifies a photo and, given its true label, sends feedback. It uses protobuf-lite, as an Android app does. */
public final class Classify {
  public static void main(String[] args) throws IOException {
    if (args.length < 2 || args.length > 3) {
      System.err.println("usage: run.sh HOST:PORT PHOTO [LABEL]");
      System.exit(2);
    }
    ManagedChannel channel = connect(args[0]);
    try {
      EdgedServiceBlockingStub edged = EdgedServiceGrpc.newBlockingStub(channel);
      String ticket = classify(edged, Files.readAllBytes(Paths.get(args[1])));
      if (args.length == 3) {
        FeedbackRequest feedback = FeedbackRequest.newBuilder().setTicket(ticket).setLabel(args[2]).build();
        System.out.println(edged.feedback(feedback).getCounted() ? "feedback counted" : "feedback already counted");
      }
    } catch (StatusRuntimeException | IOException error) {
      System.err.println("error: " + error);
      System.exit(1);
    } finally {
      channel.shutdownNow();
    }
  }

  /** An app makes one channel and keeps it. */
  static ManagedChannel connect(String target) throws IOException {
    try (Reader policy =
        new InputStreamReader(Classify.class.getResourceAsStream("/retry-policy.json"), StandardCharsets.UTF_8)) {
      Map<String, ?> config = new Gson().fromJson(policy, new TypeToken<Map<String, ?>>() {}.getType());
      return ManagedChannelBuilder.forTarget(target)
          .usePlaintext() // For a daemon on this machine. Without this line the channel uses TLS.
          .keepAliveTime(30, TimeUnit.SECONDS)
          .keepAliveTimeout(10, TimeUnit.SECONDS)
          .defaultServiceConfig(config)
          .enableRetry()
          .build();
    }
  }

  /** Prints the best three classes, and returns the ticket. */
  static String classify(EdgedServiceBlockingStub edged, byte[] photo) throws IOException {
    DescribeResponse service = edged.describe(DescribeRequest.getDefaultInstance());
    if (photo.length > Integer.toUnsignedLong(service.getMaxImageBytes())) {
      throw new IOException("too large: shrink the photo's shorter side to " + service.getUploadSide() + " pixels");
    }
    InferResponse answer =
        edged.infer(InferRequest.newBuilder().setImage(ByteString.copyFrom(photo)).setTopK(3).build());
    for (Prediction prediction : answer.getPredictionsList()) {
      System.out.printf("%s\t%.2f%n", prediction.getLabel(), prediction.getScore());
    }
    return answer.getTicket();
  }
}
