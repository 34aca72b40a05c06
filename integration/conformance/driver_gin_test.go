package conformance

import (
	"net/http"

	"github.com/gin-contrib/cors"
	"github.com/gin-gonic/gin"
	"github.com/golang-jwt/jwt/v5"

	"github.com/seawall-go/seawall/ginmw"
	"github.com/seawall-go/seawall/verdict"
)

var ginDriver = driver{
	name: "gin", behavesLike: middleware,
	binding: `inbound: "/items/:id"`, itemKey: "path:id", target: "/items/1",
	connect: func(f *fixture) func(*exchange) {
		find := func(c *gin.Context) *exchange { return f.findExchange(c.GetHeader(idHeader)) }
		opts := []ginmw.Option{ginmw.Key("plan", func(c *gin.Context) string { return find(c).plan })}
		if f.hasCallerFunc {
			opts = append(opts, ginmw.Caller(func(c *gin.Context) string { return find(c).getCallerID() }))
		}
		if f.classify != nil {
			opts = append(opts, ginmw.Classify(func(_ *gin.Context, status int, _ error) verdict.Outcome { return f.classify(status) }))
		}
		recovery := gin.CustomRecoveryWithWriter(nil, func(c *gin.Context, value any) {
			defer find(c).recoverPanic()
			c.AbortWithStatus(http.StatusInternalServerError)
			panic(value)
		})
		gin.SetMode(gin.TestMode)
		router := gin.New()
		router.Use(recovery, cors.Default(), requireGinToken, ginmw.Middleware(f.guard, opts...))
		router.Any("/items/:id", func(c *gin.Context) { f.serveHTTPBackend(c.Writer, c.Request) })
		return f.connectRouter(router)
	},
}

func requireGinToken(c *gin.Context) {
	if _, err := jwt.Parse(c.GetHeader(gatewayTokenHeader), func(*jwt.Token) (any, error) { return gatewayKey, nil }); err != nil {
		_ = c.AbortWithError(http.StatusUnauthorized, err)
	}
	c.Request.Header.Del(gatewayTokenHeader)
}

// connectRouter serves router, and returns a sender of cross-origin requests with a JWT.
// It fails the test if a response lacks the field of the router's CORS middleware.
func (f *fixture) connectRouter(router http.Handler) func(*exchange) {
	base := f.startPipeServer(func(w http.ResponseWriter, req *http.Request) {
		x := f.findExchange(req.Header.Get(idHeader))
		ctx, cancel := x.withDeadline(x.withSpan(req.Context()))
		defer cancel()
		req = req.WithContext(ctx)
		if req.RemoteAddr = x.getPeerAddr().String(); x.certificate != "" {
			req.TLS = new(x.buildTLSState())
		}
		router.ServeHTTP(w, req)
	})
	token, err := jwt.New(jwt.SigningMethodHS256).SignedString(gatewayKey)
	if err != nil {
		f.Fatal(err)
	}
	return newHTTPSender(roundTripper(func(req *http.Request) (*http.Response, error) {
		req.Header.Set(gatewayTokenHeader, token)
		req.Header.Set("Origin", "https://app.test")
		resp, err := base.RoundTrip(req)
		if err == nil && resp.Header.Get("Access-Control-Allow-Origin") != "*" {
			f.Errorf("the response with status %d lacks the CORS field: %v", resp.StatusCode, resp.Header)
		}
		return resp, err
	}))
}
