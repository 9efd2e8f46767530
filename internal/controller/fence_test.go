package controller

import (
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-k8s/spillway/internal/timing"
)

func TestTheFenceGivesUpOnlyOnWhatFailsWhileTheViewIsCurrent(t *testing.T) {
	for name, staysDown := range map[string]bool{"the API server comes back": false, "a webhook stays down": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t, "burst: {defaultLimit: pods=1}")
				t.Cleanup(s.Wait)
				s.add("held", "cpu=5", unschedulable)
				var back, fenced atomic.Bool
				began, at := time.Now(), s.clock.Now()
				s.Current = func() bool {
					s.clock.SetTime(at.Add(time.Since(began)))
					return back.Load()
				}
				s.Client = clientOf(t, func(*http.Request) int {
					if staysDown || !back.Load() {
						return http.StatusInternalServerError
					}
					time.Sleep(healthyWrite)
					fenced.Store(true)
					return http.StatusOK
				})
				time.AfterFunc(2*timing.UnseenCap+timing.Sweep/2, func() { back.Store(true) })
				want(t, "the error", s.FenceOldRescues(t.Context()), nil)
				want(t, "the view is current", back.Load(), true)
				want(t, "the pod is fenced", fenced.Load(), !staysDown)
			})
		})
	}
}
