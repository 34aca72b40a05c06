package verdict

import (
	"slices"
	"strings"
)

// Header is the HTTP header, and in lower case the gRPC trailer, that carries a [Mark].
const Header = "Seawall-Degraded"

// Mark is the degradation marker of a response. The zero value means a real response.
type Mark struct {
	Step  Step
	Cause Cause
}

// Degraded reports whether the response is a fallback, or was derived from one.
func (m Mark) Degraded() bool { return m.Step != 0 }

// String returns the value of [Header], such as "last-good; cause=timeout". It
// returns "" for a response that is not degraded.
func (m Mark) String() string {
	if !m.Degraded() {
		return ""
	}
	return headerValues[min(m.Step, LastStep)][min(m.Cause, LastCause)]
}

var headerValues = func() (values [LastStep + 1][LastCause + 1]string) {
	for step, stepName := range stepNames {
		for cause, causeName := range causeNames {
			values[step][cause] = stepName + "; cause=" + causeName
		}
	}
	return values
}()

// ParseMark parses the value of [Header]. Every value but "" means a degraded
// response: unknown names are read as [StepDefault] and [CauseFailure].
func ParseMark(value string) Mark {
	if value == "" {
		return Mark{}
	}
	mark := Mark{StepDefault, CauseFailure}
	step, cause, _ := strings.Cut(value, ";")
	if i := slices.Index(stepNames, strings.TrimSpace(step)); i > 0 {
		mark.Step = Step(i)
	}
	if i := slices.Index(causeNames, strings.TrimPrefix(strings.TrimSpace(cause), "cause=")); i > 0 {
		mark.Cause = Cause(i)
	}
	return mark
}
