package shufflebox

import (
	"errors"
	"fmt"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

func init() {
	host.NewGuest = func(job any, h host.Host) host.Guest {
		return &guest{job: job.(func(Params) (Job, error)), task: Task{host: h, item: host.NoItem}}
	}
}

// guest is one instance of a job, which describes it or runs one of its tasks.
type guest struct {
	job   func(Params) (Job, error)
	task  Task
	stage *stagePlan
}

// context is the part of the contract's `context` map that the SDK uses.
type context struct {
	Params      Params `column:"params"`
	Stage       int    `column:"stage"`
	Reducers    int    `column:"reducers"`
	Skipping    bool   `column:"skipping"`
	CombineOnly bool   `column:"combine_only"`
	Memory      uint64 `column:"memory"`
	Seed        uint64 `column:"seed"`
}

func (g *guest) define(params Params) (*plan, error) {
	g.task.function = g.job
	job, err := g.job(params)
	if err != nil {
		return nil, err
	}
	if job == nil {
		return nil, errors.New("the job's function returned neither a job nor an error")
	}
	return job.definition(), nil
}

func (g *guest) Describe(encodedParams string) (description []byte, problem *host.Problem) {
	problem = g.task.catchProblem(func() error {
		plan, err := g.define(must(codec.DecodeValue[Params](encodedParams)))
		if err == nil {
			description = codec.AppendValue(nil, plan.describe())
		}
		return err
	})
	return description, problem
}

func (g *guest) Map(context string) *host.Problem {
	return g.run(context, func(task *Task) error {
		if task.context.CombineOnly {
			return nil
		}
		return g.stage.runMap(task)
	})
}

func (g *guest) Reduce(context string) *host.Problem {
	return g.run(context, func(task *Task) error { return g.stage.runReduce(task) })
}

func (g *guest) Combine(groups *host.Groups) (merged host.Column, problem *host.Problem) {
	problem = g.task.catchProblem(func() error {
		merged = g.stage.runCombine(&g.task, groups)
		return nil
	})
	return merged, problem
}

// run sets the task up, runs its body, and hands the host what is still buffered.
func (g *guest) run(encodedContext string, body func(*Task) error) *host.Problem {
	task := &g.task
	return task.catchProblem(func() error {
		task.context = must(codec.DecodeValue[context](encodedContext))
		host.LimitMemory(task.context.Memory)
		plan, err := g.define(task.context.Params)
		if err != nil {
			return err
		}
		if task.context.Stage >= len(plan.stages) {
			return fmt.Errorf("the job has no stage %d, though it had when it was described", task.context.Stage)
		}
		g.stage = plan.stages[task.context.Stage]
		task.output.host = task.host
		if err := body(task); err != nil {
			return err
		}
		task.item = host.NoItem
		task.output.flush()
		return nil
	})
}

// must panics on an error that the job's code cannot do anything about.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
