import java.util.Arrays;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** The benchmark's jobs on Spark's RDDs: {@code JOB INPUT OUTPUT}. */
public class SparkJobs {
    public static void main(String[] args) {
        try (JavaSparkContext spark = new JavaSparkContext(new SparkConf().setAppName(args[0]))) {
            JavaRDD<String> output = switch (args[0]) {
                case "wordcount" -> wordcount(spark.textFile(args[1]));
                case "sort" -> sort(spark.textFile(args[1]));
                case "flow-sum" -> flowSum(spark.textFile(args[1]));
                case "join-reduce" -> join(spark.textFile(args[1] + "/orders*"), spark.textFile(args[1] + "/products*"));
                default -> throw new IllegalArgumentException(args[0]);
            };
            output.saveAsTextFile(args[2]);
        }
    }

    static JavaRDD<String> wordcount(JavaRDD<String> lines) {
        return lines.flatMap(line -> Arrays.asList(line.split(" ")).iterator())
                .mapToPair(word -> new Tuple2<>(word, 1L))
                .reduceByKey(Long::sum)
                .map(count -> count._1 + "\t" + count._2);
    }

    static JavaRDD<String> sort(JavaRDD<String> lines) {
        return lines.mapToPair(line -> new Tuple2<>(line, true)).sortByKey().keys();
    }

    static JavaRDD<String> flowSum(JavaRDD<String> lines) {
        JavaPairRDD<String, long[]> flows = lines.mapToPair(line -> {
            String[] fields = line.split("\t");
            long up = Long.parseLong(fields[fields.length - 3]);
            return new Tuple2<>(fields[1], new long[] {up, Long.parseLong(fields[fields.length - 2])});
        });
        return flows.reduceByKey((a, b) -> new long[] {a[0] + b[0], a[1] + b[1]})
                .map(sum -> sum._1 + "\t" + sum._2[0] + "\t" + sum._2[1] + "\t" + (sum._2[0] + sum._2[1]));
    }

    static JavaRDD<String> join(JavaRDD<String> orders, JavaRDD<String> products) {
        JavaPairRDD<String, String> ordersByProduct = orders.map(line -> line.split("\t"))
                .mapToPair(fields -> new Tuple2<>(fields[2], fields[0] + "\t" + fields[1]));
        JavaPairRDD<String, String> details = products.map(line -> line.split("\t", 2))
                .mapToPair(fields -> new Tuple2<>(fields[0], fields[1]));
        return ordersByProduct.join(details).values().map(row -> row._1 + "\t" + row._2);
    }
}
