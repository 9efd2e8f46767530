package apiserver

import (
	"cmp"
	"io"
	"maps"
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// Reads serves gets and lists, to an administrator or to the user that --as names. They take no time, so they are
// answered while the clock stands still.
func (s *Server) Reads() http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.Method != http.MethodGet || in.URL.Query().Has("watch") {
			http.Error(out, "only gets and lists are served", http.StatusMethodNotAllowed)
			return
		}
		name := cmp.Or(in.Header.Get(authenticationv1.ImpersonateUserHeader), history.Administrator)
		reader := &transport{Server: s, user: &user.DefaultInfo{Name: name}}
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
