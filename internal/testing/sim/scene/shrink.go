package scene

import (
	"reflect"
	"slices"
)

// Shrink returns a scene that still fails, and from which no step and no detail of a workload can be taken.
func (s Scene) Shrink(fails func(Scene) bool) Scene {
	for {
		before := s
		for i := len(s.Steps) - 1; i >= 0; i-- {
			if smaller := s.without(i); fails(smaller) {
				s = smaller
			}
		}
		if len(s.Steps) == len(before.Steps) {
			break
		}
	}
	for i := range s.Steps {
		for _, field := range optional(s.Steps[i].Do) {
			if smaller := s.withZero(i, field); fails(smaller) {
				s = smaller
			}
		}
	}
	return s
}

// without leaves the later steps at their times.
func (s Scene) without(i int) Scene {
	gone := s.Steps[i]
	s.Steps = slices.Delete(slices.Clone(s.Steps), i, i+1)
	if i < len(s.Steps) && gone.Until == "" {
		s.Steps[i].Wait += gone.Wait
	}
	return s
}

// optional returns the fields of a Deploy that are set, and need not be.
func optional(action Action) (names []string) {
	if _, isDeploy := action.(Deploy); !isDeploy {
		return nil
	}
	required := []string{"Workload", "Replicas", "MilliCPU"}
	for field, value := range reflect.ValueOf(action).Fields() {
		if !value.IsZero() && !slices.Contains(required, field.Name) {
			names = append(names, field.Name)
		}
	}
	return names
}

func (s Scene) withZero(i int, field string) Scene {
	d := s.Steps[i].Do.(Deploy)
	reflect.ValueOf(&d).Elem().FieldByName(field).SetZero()
	s.Steps = slices.Clone(s.Steps)
	s.Steps[i].Do = d
	return s
}
