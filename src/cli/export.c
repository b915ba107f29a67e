#include "cli/view.h"

static const struct {
    const char *name;
    rs_exporter *write;
} formats[] = {
    {"chrome", rs_export_chrome},
    {"speedscope", rs_export_speedscope},
    {"collapsed", rs_export_collapsed},
};

#define FORMAT_NAMES "chrome, speedscope or collapsed"

static int export(const struct rs_verb *verb, int argc, char **argv)
{
    const char *format = NULL;
    const char *output = "-";
    const struct rs_option options[] = {
        {"format", 'f', "FORMAT", &format, NULL, FORMAT_NAMES},
        {"output", 'o', "FILE", &output, NULL, "where to write (default -, standard output)"},
        {0},
    };
    struct rs_view view = rs_view_parse(verb, argc, argv, options);
    if (!format)
        rs_usage_error(verb, "give --format " FORMAT_NAMES);
    for (size_t i = 0; i < RS_COUNT_OF(formats); i++)
        if (strcmp(format, formats[i].name) == 0)
            return rs_view_export(&view, formats[i].write, output);
    rs_usage_error(verb, "--format is " FORMAT_NAMES ", not '%s'", format);
}

const struct rs_verb rs_verb_export = {
    .name = "export",
    .arguments = "[PATH...]",
    .summary = "Write a recording in another tool's format.",
    .example = "rayscope export rayscope.out --format chrome -o timeline.json",
    .run = export,
};
