import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.StringTokenizer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import org.apache.hadoop.mapreduce.lib.input.KeyValueTextInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.partition.InputSampler;
import org.apache.hadoop.mapreduce.lib.partition.TotalOrderPartitioner;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;

/** The benchmark's jobs on Hadoop's local runner: {@code JOB INPUT OUTPUT CORES SCRATCH}. */
public class HadoopJobs {
    public static void main(String[] args) throws Exception {
        int cores = Integer.parseInt(args[3]);
        Configuration settings = new Configuration();
        settings.set("hadoop.tmp.dir", args[4]);
        settings.set("mapreduce.jobtracker.staging.root.dir", args[4]);
        settings.setInt("mapreduce.local.map.tasks.maximum", cores);
        settings.setInt("mapreduce.local.reduce.tasks.maximum", cores);
        settings.setLong("mapreduce.input.fileinputformat.split.minsize", 128L << 20);
        settings.setInt("mapreduce.task.io.sort.mb", 400);
        settings.setInt("mapreduce.client.completion.pollinterval", 50);
        Job job = Job.getInstance(settings);
        job.setNumReduceTasks(cores);
        job.setOutputKeyClass(Text.class);
        FileInputFormat.addInputPath(job, new Path(args[1]));
        FileOutputFormat.setOutputPath(job, new Path(args[2]));
        switch (args[0]) {
            case "wordcount" -> sum(job, Words.class, LongSumReducer.class, LongWritable.class);
            case "flow-sum" -> sum(job, Flows.class, FlowSum.class, Traffic.class);
            case "sort" -> sort(job, new Path(args[4], "boundaries"));
            case "join-reduce" -> {
                job.setMapperClass(Sides.class);
                job.setReducerClass(Join.class);
                job.setOutputValueClass(Text.class);
            }
            default -> throw new IllegalArgumentException(args[0]);
        }
        System.exit(job.waitForCompletion(false) ? 0 : 1);
    }

    @SuppressWarnings("rawtypes")
    static void sum(Job job, Class<? extends Mapper> map, Class<? extends Reducer> add, Class<?> value) {
        job.setMapperClass(map);
        job.setCombinerClass(add);
        job.setReducerClass(add);
        job.setOutputValueClass(value);
    }

    static void sort(Job job, Path boundaries) throws Exception {
        job.setInputFormatClass(KeyValueTextInputFormat.class);
        job.setMapperClass(Keys.class);
        job.setOutputValueClass(NullWritable.class);
        job.setPartitionerClass(TotalOrderPartitioner.class);
        TotalOrderPartitioner.setPartitionFile(job.getConfiguration(), boundaries);
        InputSampler.writePartitionFile(job, new InputSampler.SplitSampler<>(10_000));
    }

    public static class Words extends Mapper<LongWritable, Text, Text, LongWritable> {
        private final Text word = new Text();
        private final LongWritable one = new LongWritable(1);

        @Override
        protected void map(LongWritable offset, Text line, Context out) throws IOException, InterruptedException {
            for (StringTokenizer words = new StringTokenizer(line.toString()); words.hasMoreTokens(); ) {
                word.set(words.nextToken());
                out.write(word, one);
            }
        }
    }

    public static class Keys extends Mapper<Text, Text, Text, NullWritable> {
        @Override
        protected void map(Text line, Text nothing, Context out) throws IOException, InterruptedException {
            out.write(line, NullWritable.get());
        }
    }

    public static class Traffic implements Writable {
        long up;
        long down;

        @Override
        public void write(DataOutput out) throws IOException {
            out.writeLong(up);
            out.writeLong(down);
        }

        @Override
        public void readFields(DataInput in) throws IOException {
            up = in.readLong();
            down = in.readLong();
        }

        @Override
        public String toString() {
            return up + "\t" + down + "\t" + (up + down);
        }
    }

    public static class Flows extends Mapper<LongWritable, Text, Text, Traffic> {
        private final Text phone = new Text();
        private final Traffic traffic = new Traffic();

        @Override
        protected void map(LongWritable offset, Text line, Context out) throws IOException, InterruptedException {
            String[] fields = line.toString().split("\t");
            phone.set(fields[1]);
            traffic.up = Long.parseLong(fields[fields.length - 3]);
            traffic.down = Long.parseLong(fields[fields.length - 2]);
            out.write(phone, traffic);
        }
    }

    public static class FlowSum extends Reducer<Text, Traffic, Text, Traffic> {
        @Override
        protected void reduce(Text phone, Iterable<Traffic> flows, Context out)
                throws IOException, InterruptedException {
            Traffic total = new Traffic();
            for (Traffic flow : flows) {
                total.up += flow.up;
                total.down += flow.down;
            }
            out.write(phone, total);
        }
    }

    /** Keys both tables by product, and marks each row with P or O for its side. */
    public static class Sides extends Mapper<LongWritable, Text, Text, Text> {
        private final Text product = new Text();
        private final Text row = new Text();
        private boolean isProducts;

        @Override
        protected void setup(Context task) {
            isProducts = ((FileSplit) task.getInputSplit()).getPath().getName().startsWith("products");
        }

        @Override
        protected void map(LongWritable offset, Text line, Context out) throws IOException, InterruptedException {
            String[] fields = line.toString().split("\t", isProducts ? 2 : 4);
            product.set(fields[isProducts ? 0 : 2]);
            row.set(isProducts ? "P" + fields[1] : "O" + fields[0] + "\t" + fields[1]);
            out.write(product, row);
        }
    }

    /** Holding a product's few orders is quicker on Hadoop than a secondary sort. */
    public static class Join extends Reducer<Text, Text, Text, Text> {
        private final Text order = new Text();
        private final Text details = new Text();

        @Override
        protected void reduce(Text product, Iterable<Text> rows, Context out)
                throws IOException, InterruptedException {
            List<String> orders = new ArrayList<>();
            details.clear();
            for (Text row : rows) {
                String fields = row.toString().substring(1);
                if (row.charAt(0) == 'P') {
                    details.set(fields);
                } else {
                    orders.add(fields);
                }
            }
            for (String fields : details.getLength() == 0 ? List.<String>of() : orders) {
                order.set(fields);
                out.write(order, details);
            }
        }
    }
}
