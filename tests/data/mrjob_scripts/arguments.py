from mrjob.job import MRJob


class ArgumentPassingJob(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--min-count", type=int, default=0)
        self.add_passthru_arg("--json", action="store_true")
        self.add_passthru_arg("--annotation", dest="annotations", action="append", default=[])
        self.add_file_arg("--allowed-words-file")
        self.arg_parser.add_argument("--driver-option", default="unset")

    def mapper_init(self):
        with open(self.options.allowed_words_file) as file:
            self.allowed_words = set(file.read().split())

    def mapper(self, _, line):
        for word in self.allowed_words.intersection(line.split()):
            yield word, 1

    def reducer(self, word, counts):
        total_count = sum(counts)
        if total_count >= self.options.min_count:
            yield word, [total_count, self.options.json, self.options.annotations, self.options.driver_option]


if __name__ == "__main__":
    ArgumentPassingJob.run()
