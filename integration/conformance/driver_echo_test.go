package conformance

import (
	"errors"

	echojwt "github.com/labstack/echo-jwt/v5"
	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/seawall-go/seawall/echomw"
	"github.com/seawall-go/seawall/verdict"
)

var echoDriver = driver{
	name: "echo", behavesLike: middleware,
	binding: `inbound: "/items/:id"`, itemKey: "path:id", target: "/items/1",
	connect: func(f *fixture) func(*exchange) {
		find := func(c *echo.Context) *exchange { return f.findExchange(c.Request().Header.Get(idHeader)) }
		opts := []echomw.Option{echomw.Key("plan", func(c *echo.Context) string { return find(c).plan })}
		if f.hasCallerFunc {
			opts = append(opts, echomw.Caller(func(c *echo.Context) string { return find(c).getCallerID() }))
		}
		if f.classify != nil {
			opts = append(opts, echomw.Classify(func(_ *echo.Context, status int, _ error) verdict.Outcome { return f.classify(status) }))
		}
		requireToken := echojwt.WithConfig(echojwt.Config{
			SigningKey: gatewayKey, TokenLookup: "header:" + gatewayTokenHeader,
			SuccessHandler: func(c *echo.Context) error {
				c.Request().Header.Del(gatewayTokenHeader)
				return nil
			},
		})
		router := echo.New()
		writeError := router.HTTPErrorHandler
		router.HTTPErrorHandler = func(c *echo.Context, err error) {
			writeError(c, err)
			if recovered, isPanic := errors.AsType[*echomiddleware.PanicStackError](err); isPanic {
				defer find(c).recoverPanic()
				panic(recovered.Err.Error())
			}
		}
		router.Use(echomiddleware.Recover(), echomiddleware.CORS("*"), requireToken, echomw.Middleware(f.guard, opts...))
		router.Any("/items/:id", func(c *echo.Context) error {
			f.serveHTTPBackend(c.Response(), c.Request())
			return nil
		})
		return f.connectRouter(router)
	},
}
