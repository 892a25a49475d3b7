package shufflebox

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"

	"shufflebox/internal/host"
)

const maxFrames = 64

// catchProblem runs the job's code, and turns its error or its panic into a problem with the current record or key.
func (t *Task) catchProblem(code func() error) (problem *host.Problem) {
	defer func() {
		if cause := recover(); cause != nil {
			problem = t.problem(fmt.Sprint(cause), panicStack())
		}
	}()
	if err := code(); err != nil {
		return t.problemFrom(err)
	}
	return nil
}

// An error has no stack trace, so the problem names the author's running function instead.
func (t *Task) problemFrom(err error) *host.Problem {
	return t.problem(err.Error(), t.functionFrame())
}

func (t *Task) problem(message, stack string) *host.Problem {
	if stack == "" {
		stack = t.functionFrame()
	}
	return &host.Problem{Item: t.item, Message: validUTF8(message), Stack: validUTF8(stack)}
}

// The host refuses a string that is not UTF-8.
func validUTF8(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}

func (t *Task) functionFrame() string {
	if t.function == nil {
		return ""
	}
	function := runtime.FuncForPC(reflect.ValueOf(t.function).Pointer())
	file, line := function.FileLine(function.Entry())
	return fmt.Sprintf("%s (%s:%d)", function.Name(), file, line)
}

// panicStack returns the frames of the panic that is being recovered, without those of the runtime and the SDK.
func panicStack() string {
	callers := make([]uintptr, maxFrames)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	var lines []string
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !isPlumbing(frame.Function) {
			lines = append(lines, fmt.Sprintf("%s (%s:%d)", frame.Function, frame.File, frame.Line))
		}
	}
	return strings.Join(lines, "\n")
}

func isPlumbing(function string) bool {
	// The wrapper of an export has no package in its name.
	pkg, _, isInPackage := strings.Cut(function, ".")
	return !isInPackage || pkg == "runtime" || pkg == "shufflebox" || strings.HasPrefix(pkg, "shufflebox/")
}
