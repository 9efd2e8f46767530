package apiserver

import (
	"io"
	"maps"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// Reads serves an administrator's gets and lists. They take no time, so they are answered while the clock stands still.
func (s *Server) Reads() http.Handler {
	reader := &transport{Server: s, user: &user.DefaultInfo{Name: history.Administrator}}
	return http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.Method != http.MethodGet || in.URL.Query().Has("watch") {
			http.Error(out, "only gets and lists are served", http.StatusMethodNotAllowed)
			return
		}
		response, err := reader.respond(in)
		if err != nil {
			http.Error(out, err.Error(), http.StatusInternalServerError)
			return
		}
		defer func() { _ = response.Body.Close() }() // it is in memory
		maps.Copy(out.Header(), response.Header)
		out.WriteHeader(response.StatusCode)
		_, _ = io.Copy(out, response.Body) // the client reports it
	})
}
