package shufflebox_test

import (
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	sb "shufflebox"
	"shufflebox/shuffleboxtest"
)

func test(define func() sb.Job) *shuffleboxtest.Test {
	return shuffleboxtest.New(func(sb.Params) (sb.Job, error) { return define(), nil })
}

func expectLines(t *testing.T, test *shuffleboxtest.Test, want ...string) *shuffleboxtest.Output {
	t.Helper()
	output, err := test.Run()
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(output.Lines, want) {
		t.Errorf("got %q, want %q", output.Lines, want)
	}
	return output
}

func expectFailure(t *testing.T, test *shuffleboxtest.Test, parts ...string) {
	t.Helper()
	_, err := test.Run()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %q in it", err, part)
		}
	}
}

func words(line string, out *sb.Emitter[string, int]) error {
	for word := range sb.Words(line) {
		out.Emit(word, 1)
	}
	return nil
}

func add(a, b int) int { return a + b }

func TestAPipelineFollowsItsParameters(t *testing.T) {
	type rank struct {
		count sb.Descending[int]
		word  string
	}
	job := func(params sb.Params) (sb.Job, error) {
		least, err := strconv.Atoi(params["least"])
		counts := sb.Map(words).Combine(add).Shuffle()
		return sb.ThenMap(counts, func(word string, count int, out *sb.Emitter[rank, struct{}]) error {
			if count >= least {
				out.Emit(rank{sb.Desc(count), word}, struct{}{})
			}
			return nil
		}).TotalOrder().Shuffle(), err
	}
	expectLines(t, shuffleboxtest.New(job).Param("least", "2").File("a", "a b\tc\nc").File("b", " c b "), "3\tc", "2\tb")
	expectFailure(t, shuffleboxtest.New(job).Param("least", "x"), `parsing "x"`)
}

func TestACombinerGetsCopiesOfValuesThatTheMapperChanges(t *testing.T) {
	job := func() sb.Job {
		counts := map[string]int{}
		return sb.Map(func(line string, out *sb.Emitter[[2]int, map[string]int]) error {
			clear(counts)
			counts[line] = 1
			out.Emit([2]int{len(line), 0}, counts)
			return nil
		}).Combine(func(a, b map[string]int) map[string]int {
			for name, count := range b {
				a[name] += count
			}
			return a
		}).Partition(func(key [2]int, reducers int) int { return key[0] % reducers }).Shuffle()
	}
	expectLines(t, test(job).Reducers(2).File("a", "a\nb\ncc\na").File("b", "b"), "2\t0\t{\"cc\":1}", "1\t0\t{\"a\":2,\"b\":2}")
}

func scores(line sb.KeyValue, out *sb.Emitter[string, sb.Ordered[sb.Descending[int], string]]) error {
	score, err := strconv.Atoi(line.Value)
	out.Emit(line.Key, sb.OrderBy(sb.Desc(score), "#"+line.Value))
	return err
}

func TestASecondarySortSpansBatchesAndAReducerMayStopEarly(t *testing.T) {
	best := func(player string, scores iter.Seq[sb.Ordered[sb.Descending[int], string]], out *sb.Emitter[string, int]) error {
		for score := range scores {
			out.Emit(player, score.Order.Value)
			break
		}
		return nil
	}
	const input = "al\t7\nal\t30\nbo\t1\nal\t9\nal\t2\nal\t3\nal\t4\nal\t5\ncy\t8"
	expectLines(t, test(func() sb.Job { return sb.Reduce(sb.Map(scores), best) }).File("a", input), "al\t30", "bo\t1", "cy\t8")
	expectLines(t, test(func() sb.Job { return sb.Map(scores).Shuffle() }).File("a", "al\t7\nal\t30"), "al\t30\t#30", "al\t7\t#7")
}

func TestValuesCannotBeKeptForLater(t *testing.T) {
	job := func() sb.Job {
		return sb.ReduceTask(sb.Map(words), func(groups iter.Seq2[string, iter.Seq[int]], out *sb.Emitter[int, int]) error {
			out.Emit(len(slices.Collect(maps.Collect(groups)["a"])), 0)
			return nil
		})
	}
	expectFailure(t, test(job).File("a", "a b"), "gone on to the next key")
}

func numbers(line string, out *sb.Emitter[int, struct{}]) error {
	out.Emit(-1, struct{}{})
	out.Count(line, 1)
	out.Count("all", 1)
	out.To("seen").Folder("line", line).Emit(nil, out.Place().Offset)
	number, err := strconv.Atoi(line)
	if err == nil {
		out.Emit(10/number, struct{}{})
	}
	return err
}

func TestABadRecordIsNamedOrSkippedWithAllThatItWrote(t *testing.T) {
	run := func() *shuffleboxtest.Test {
		return test(func() sb.Job { return sb.Map(numbers).MapOnly() }).File("a", "1\nx\n2\n5\n0\n")
	}
	expectFailure(t, run(), "a:2: ", `parsing "x"`, "shufflebox_test.numbers (")
	expectFailure(t, run().SkipBadRecords(1), "more than 1")
	output := expectLines(t, run().SkipBadRecords(2), "-1", "10", "-1", "5", "-1", "2")
	if want := map[string]int64{"1": 1, "2": 1, "5": 1, "all": 3}; !maps.Equal(output.Counters, want) {
		t.Errorf("the counters are %v", output.Counters)
	}
	if len(output.Folders) != 3 || !slices.Equal(output.Folders["seen/line=5"], []string{"6"}) || len(output.Skipped) != 2 {
		t.Errorf("the folders are %q, after skipping %q", output.Folders, output.Skipped)
	}
}

func TestAnErrorInARangeLoopIsTheCurrentRecords(t *testing.T) {
	job := func() sb.Job {
		return sb.MapTask(func(lines *sb.Input[string], out *sb.Emitter[string, int]) error {
			sum := 0
			for line := range lines.All() {
				number, err := strconv.Atoi(line)
				if err != nil {
					return err
				}
				sum += number
			}
			out.Emit("sum", sum)
			return nil
		}).MapOnly()
	}
	expectFailure(t, test(job).File("a", "1\n2\n3\nx\n4"), "a:6: ")
	expectLines(t, test(job).File("a", "1\n2\n3\nx\n4").SkipBadRecords(1), "sum\t10")
}

type sale struct {
	Region string
	Price  sb.Decimal `column:"unit_price,decimal(9,2)"`
	Note   *string
	cache  func() `column:"-"`
}

func TestNamedInputsHaveTheirOwnMappers(t *testing.T) {
	job := func() sb.Job {
		stage := sb.MapInput("sales", func(sale sale, out *sb.Emitter[string, sb.Decimal]) error {
			out.Emit(out.Place().Folders["day"]+sale.Region, sale.Price)
			return nil
		})
		return sb.AndMap(stage, "earlier", func(pair sb.Pair[string, sb.Decimal], out *sb.Emitter[string, sb.Decimal]) error {
			out.Emit(pair.Key, pair.Value)
			return nil
		}).Combine(sb.Decimal.Add).Shuffle()
	}
	north, south := sale{Region: "n", Price: sb.NewDecimal(150, 2)}, map[string]any{"region": "s", "unit_price": 2}
	run := test(job).Input("sales").Rows("day=1/a", north, south).Input("earlier").Pairs("b", "1n", sb.NewDecimal(1, 0))
	expectLines(t, run, "1n\t2.50", "1s\t2")
	expectFailure(t, test(job).Input("sales").Rows("a", north, map[string]any{"region": "s"}), "a:1: ", `"unit_price": null`)
	expectFailure(t, test(job).Input("earlier").Rows("a", north), "the job takes pairs")
}

func TestASideFilesErrorHasItsPlace(t *testing.T) {
	job := func() sb.Job {
		return sb.MapTask(func(_ *sb.Input[string], out *sb.Emitter[string, int]) error {
			lines, err := sb.SideRecords[string](out.Task, "numbers", "")
			if err != nil {
				return err
			}
			return lines.Each(func(line string) error {
				number, err := strconv.Atoi(line)
				out.Emit(line, number)
				return err
			})
		}).MapOnly()
	}
	expectLines(t, test(job).File("a", "").SideFile("numbers", "1\n2"), "1\t1", "2\t2")
	expectFailure(t, test(job).File("a", "").SideFile("numbers", "1\nx").SkipBadRecords(5), "numbers:2: ")
	expectFailure(t, test(job).File("a", ""), "--file numbers=PATH")
}

func TestARawFilesErrorNamesIt(t *testing.T) {
	job := func() sb.Job {
		return sb.Map(func(file io.Reader, out *sb.Emitter[string, []byte]) error {
			content, err := io.ReadAll(file)
			if out.Emit(out.Place().File, content); len(content) == 0 {
				return errors.New("it is empty")
			}
			return err
		}).MapOnly()
	}
	expectLines(t, test(job).File("a", "x\ny"), "a\tx\ny")
	expectFailure(t, test(job).File("b", ""), "b: it is empty")
}

func TestColumnsFollowTypesAndTags(t *testing.T) {
	type key struct {
		Day  sb.Descending[sb.Date] `column:"day"`
		Tags map[string][]float32
	}
	want := []sb.Column{
		{"day", "date"}, {"Tags", "map<list<float>>"}, {"Region", "text"}, {"unit_price", "decimal(9,2)"}, {"Note", "text"},
	}
	if got := sb.Columns[key, sale](); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	want = []sb.Column{{"a", "int"}, {"b", "int"}, {"c", "decimal(5,1)"}}
	if got := sb.Columns[[2]int, *sb.Decimal]("a", "b", "c,decimal(5,1)"); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestMistakesInADefinitionAreNamed(t *testing.T) {
	first := func(string, int) int { return 0 }
	for message, define := range map[string]func() sb.Job{
		"must shuffle":               func() sb.Job { return sb.Map(words).Combine(add).MapOnly() },
		"Partition and TotalOrder":   func() sb.Job { return sb.Map(words).Partition(first).TotalOrder().Shuffle() },
		"1 columns are named":        func() sb.Job { return sb.Map(words).Shuffle().Columns("word") },
		"give Columns the names":     func() sb.Job { return sb.Map(words).Shuffle().Columns() },
		"two mappers":                func() sb.Job { return sb.AndMap(sb.Map(words), "main", words).Shuffle() },
		"which no mapper reads":      func() sb.Job { return sb.Map(words).Shuffle().InputFormat("other", "lines") },
		"the partitioner gave 7":     func() sb.Job { return sb.Map(words).Partition(func(string, int) int { return 7 }).Shuffle() },
		"a record cannot be int":     func() sb.Job { return sb.Map(func(int, *sb.Emitter[int, int]) error { return nil }).Shuffle() },
		"func() cannot be in":        func() sb.Job { return sb.Map(func(string, *sb.Emitter[int, func()]) error { return nil }).Shuffle() },
		"neither a job nor an error": func() sb.Job { return nil },
		"a stage already follows": func() sb.Job {
			counts := sb.Map(words).Shuffle()
			counts.Then().Shuffle()
			return counts
		},
	} {
		expectFailure(t, test(define).File("a", "word"), message)
	}
}
