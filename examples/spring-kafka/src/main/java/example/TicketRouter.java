package example;

import java.time.Duration;
import java.util.List;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.ApplicationRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.TopicBuilder;
import org.springframework.kafka.core.ProducerFactory;
import org.springframework.kafka.requestreply.ReplyingKafkaTemplate;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** Teaches everlearn a few tickets, and then asks it where each ticket in the arguments goes. */
@SpringBootApplication
public class TicketRouter {
  record Example(String id, String text, String label) {}

  record Request(String text) {}

  private static final List<Example> EXAMPLES =
      List.of(
          new Example("t1", "I was charged twice for my order", "billing"),
          new Example("t2", "Please send me last month's invoice", "billing"),
          new Example("t3", "My parcel has not arrived", "delivery"),
          new Example("t4", "The courier left the box at the wrong door", "delivery"));

  private static final Duration PATIENCE = Duration.ofSeconds(60);

  @Value("${router.examples-topic}")
  private String examplesTopic;

  @Value("${router.requests-topic}")
  private String requestsTopic;

  @Value("${router.replies-topic}")
  private String repliesTopic;

  public static void main(String[] arguments) {
    System.exit(SpringApplication.exit(SpringApplication.run(TicketRouter.class, arguments)));
  }

  @Bean
  NewTopic replies() {
    return TopicBuilder.name(repliesTopic).build();
  }

  /** Adds the reply topic and a correlation id to each request, and waits for the reply. */
  @Bean
  ReplyingKafkaTemplate<String, String, String> kafka(
      ProducerFactory<String, String> producers,
      ConcurrentKafkaListenerContainerFactory<String, String> containers) {
    return new ReplyingKafkaTemplate<>(producers, containers.createContainer(repliesTopic));
  }

  @Bean
  ApplicationRunner route(ReplyingKafkaTemplate<String, String, String> kafka, JsonMapper json) {
    return arguments -> {
      for (Example example : EXAMPLES) {
        kafka.send(examplesTopic, example.id(), json.writeValueAsString(example)).get();
      }
      kafka.waitForAssignment(PATIENCE);
      // Nothing orders two topics, so give the examples a moment to be learned.
      Thread.sleep(2000);
      for (String text : arguments.getNonOptionArgs()) {
        String request = json.writeValueAsString(new Request(text));
        var record = new ProducerRecord<String, String>(requestsTopic, request);
        JsonNode reply = json.readTree(kafka.sendAndReceive(record, PATIENCE).get().value());
        if (reply.has("error")) {
          throw new IllegalStateException(reply.path("error").path("message").asString());
        }
        System.out.println(reply.path("label").asString() + ": " + text);
      }
    };
  }
}
